#pragma once

#include "schedule/gpu/tiling.h"

namespace tenun::gpu {

/// How a task's threads bring a block of one factor from memory to shared memory.
struct Fetch {
  /// The block has `width` rows or columns. The axes are the innermost ones of its side and of its depth.
  Fetch(const Nest& nest, const Reduction& matmul, size_t factor, int side_axis, int depth_axis, int64_t width,
        const Tiling& tiling, const Target& target);

  int side_lanes() const { return along_depth ? 1 : lanes; }
  int depth_lanes() const { return along_depth ? lanes : 1; }
  bool transposes() const { return along_depth != depth_inner; }

  TermId term;
  DType dtype;       ///< In shared memory.
  bool along_depth;  ///< The direction in which the factor lies in memory.
  bool depth_inner;  ///< Likewise in shared memory.
  int lanes;
  /// Whether vectors go straight to shared memory while the thread goes on. Otherwise they wait in registers.
  bool is_async;
};

}  // namespace tenun::gpu
