#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// What `tenun cache` needs.
void bind_cache(nanobind::module_& core);

}  // namespace tenun
