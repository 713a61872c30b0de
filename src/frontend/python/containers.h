#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// Adds `copy_containers`, which walks an optimizer's state in every step, and would be a tenth of a small one in
/// Python.
void bind_containers(nanobind::module_& core);

}  // namespace tenun
