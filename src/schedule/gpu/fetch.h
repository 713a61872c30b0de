#pragma once

#include "schedule/gpu/flat.h"
#include "schedule/gpu/tiling.h"

namespace tenun::gpu {

/// How a task's threads bring a block of one factor from memory to shared memory. They copy it in vectors, which form
/// lines in the direction in which the factor lies.
struct Fetch {
  /// The block has `width` rows or columns, whose innermost axis is `side_axis`.
  Fetch(const Nest& nest, const Reduction& matmul, size_t factor, int side_axis, int64_t width, const FlatAxes& reduced,
        const Tiling& tiling, const Target& target);

  int side_lanes() const { return along_depth ? 1 : lanes; }
  int depth_lanes() const { return along_depth ? lanes : 1; }
  bool transposes() const { return along_depth != depth_inner; }

  TermId term;
  DType dtype;       ///< In shared memory.
  bool along_depth;  ///< Whether the lines run along the reduced axes.
  bool depth_inner;  ///< Whether those of shared memory do.
  int lanes;
  bool gathers;  ///< Whether each lane is loaded by itself.
  int64_t lines;
  int64_t line_vectors;
  int64_t threads_per_line;
  /// Whether vectors go straight to shared memory while the thread goes on. Otherwise they wait in registers.
  bool is_async;
  /// Whether the factor is one load with a mask, which then also gives the zeros past the end of the reduced axes.
  bool has_masked_load;
  /// Roughly, the vector instructions that a thread spends on a block.
  int64_t instructions;
};

}  // namespace tenun::gpu
