#pragma once

#include "schedule/gpu/block_sums.h"

namespace tenun::gpu {

/// The rows and columns of a matmul's result that one task owns.
struct TaskBlock {
  TaskBlock(LoopWriter& writer, const Nest& nest, int64_t height, int64_t width);

  /// Runs the epilogue on the results of `reduction`.
  void finish(LoopWriter& writer, const Nest& nest, const Reduction& reduction, BlockSums& sums) const;

  Panel::Side rows;
  Panel::Side columns;
  Site base;  ///< Holds the batch axes' positions.
  int64_t tasks;
};

/// Calls `each` for the parts of a vector of `lanes` points from `point` on, of which each is wholly inside the axes or
/// wholly past their end. It takes the part's lanes, its number in such vectors, and its first lane.
void for_each_part(const FlatAxes& axes, const Index& point, int lanes,
                   const std::function<void(int, const Index&, int)>& each);

}  // namespace tenun::gpu
