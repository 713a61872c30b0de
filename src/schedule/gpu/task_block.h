#pragma once

#include "schedule/gpu/block_sums.h"

namespace tenun::gpu {

/// The rows and columns of a matmul's result that one task owns.
struct TaskBlock {
  struct Axes {
    std::vector<int> batch;
    std::vector<int> rows;
    std::vector<int> columns;
  };
  /// Takes the site of a vector of sums, its row in the block, and the sums.
  using Visit = std::function<void(Site&, const Index&, kernel::Value)>;

  TaskBlock(LoopWriter& writer, const Nest& nest, const Axes& axes, int64_t height, int64_t width);
  /// By the axes' roles.
  TaskBlock(LoopWriter& writer, const Nest& nest, int64_t height, int64_t width);

  /// Gives each vector of sums that exists to one thread. A `long_visit` is written once, in a loop.
  void visit(LoopWriter& writer, BlockSums& sums, bool long_visit, const Visit& each) const;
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
