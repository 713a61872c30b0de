#pragma once

#include "schedule/gpu/panel.h"

namespace tenun::gpu {

/// The sums of a task's block of one or more matmuls, which its threads hold in registers or matrix units.
class BlockSums {
 public:
  /// Takes a row and a column of the block, and each matmul's vector of sums from there on.
  using Visit = std::function<void(const Index&, const Index&, const std::vector<kernel::Value>&)>;

  /// Declares the sums, at zero. There is a type for each matmul.
  BlockSums(LoopWriter& writer, const Tiling& tiling, const std::vector<DType>& dtypes);

  /// Adds the product of one block of each factor. The unrolling is of the steps of depth.
  void multiply(size_t matmul, const SharedBlocks& left, const SharedBlocks& right, const Index& block, int64_t unroll);
  /// Adds those of all blocks. While one is multiplied, those that the panels have room for beside it are on their way
  /// from memory, and one barrier a block is enough. The panels are still being read when this ends.
  void multiply_all(size_t matmul, Panel& left, Panel& right, int64_t unroll);

  /// Multiplies the sums of each row of the block by what `factor` gives for it. Not in matrix units.
  void scale_rows(const std::function<kernel::Value(const Index&)>& factor);

  /// Gives each vector of sums to one thread, which uses the sums up. A `long_visit` is written once, in a loop.
  void visit(bool long_visit, const Visit& each);

 private:
  int row_lanes() const { return static_cast<int>(std::min<int64_t>(lanes_, tiling_.own_height)); }
  int64_t vectors() const { return tiling_.own_width / lanes_; }
  Index own_row(const Index& row);
  Index own_column(int64_t vector) const;
  void multiply_step(size_t matmul, const SharedBlocks& left, const SharedBlocks& right, const Index& block,
                     const Index& step);
  void multiply_fragments(size_t matmul, const SharedBlocks& left, const SharedBlocks& right, const Index& block,
                          int64_t step);
  void visit_fragments(const Visit& each);

  LoopWriter& writer_;
  kernel::Builder& builder_;
  Tiling tiling_;
  int lanes_;
  Index owner_row_;
  Index owner_column_;
  Index member_;                                  ///< This thread's number in its owner.
  std::vector<std::vector<kernel::Value>> sums_;  ///< By matmul, vectors or fragments in row-major order.
};

}  // namespace tenun::gpu
