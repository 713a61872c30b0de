#pragma once

#include "compiler.h"

namespace tenun::metal {

struct Grid {
  uint64_t threadgroups = 1;
  uint64_t threads = 1;  ///< Of each.
  uint64_t simd_width = 32;
};

/// Runs a function with subnormal floats flushed, as Apple's GPUs do. Threadgroups and SIMD-groups go last first, and
/// each SIMD-group goes on until a barrier stops it, so that a missing one shows. Throws Violation if threads diverge
/// where they must not, or if an operation is undefined.
void run_grid(const CompiledFunction& function, std::span<void* const> buffers, const Grid& grid);

}  // namespace tenun::metal
