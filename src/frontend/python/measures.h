#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// What `tenun run` and `tenun bench` report of a process.
void bind_measures(nanobind::module_& core);

}  // namespace tenun
