#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// Adds `TileProgram`, which runs Tile on arrays in the host's memory.
void bind_tile(nanobind::module_& core);

}  // namespace tenun
