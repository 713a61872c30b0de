#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// Adds what `tenun check` and a fault's reproducer need.
void bind_check(nanobind::module_& core);

}  // namespace tenun
