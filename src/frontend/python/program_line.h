#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// Has `program_line` answer from Python's stack, and adds the functions that say which files are not the user's.
void bind_program_line(nanobind::module_& core);

}  // namespace tenun
