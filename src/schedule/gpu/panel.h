#pragma once

#include "schedule/gpu/fetch.h"

namespace tenun::gpu {

/// Blocks of one factor in shared memory, each of some rows or columns by some reduced points. Matrix units take
/// them in either order. Otherwise the elements of one reduced point are consecutive.
struct SharedBlocks {
  SharedBlocks(LoopWriter& loops, DType element, int64_t side, int64_t depth, bool is_depth_inner, int64_t room);

  /// Blocks take turns in the room that there is.
  Index offset(const Index& block, const Index& along_side, const Index& along_depth) const;

  LoopWriter* writer;
  DType dtype;
  bool depth_inner;  ///< Whether the reduced points of a row or column are consecutive.
  int64_t stride;
  int64_t block_elements;
  int64_t blocks;
  int array;
};

/// Copies a task's share of one factor to shared memory, block by block.
class Panel {
 public:
  /// `width` of the points of some axes, from `first * width` on.
  struct Side {
    FlatAxes axes;
    Index first;
    int64_t width;
  };

  /// `base` holds the task's other positions. With room for two blocks, one can be filled while the other is read.
  Panel(LoopWriter& writer, const Nest& nest, const Reduction& matmul, size_t factor, Side side, FlatAxes reduced,
        Site base, const Tiling& tiling, int64_t room = 2);

  /// Starts to read this thread's share of a block. Padding, windows and casts are dealt with here. A block past the
  /// last one may spoil its place.
  void fetch(const Index& block);
  /// Puts what was fetched into the block's place, with zeros for the reduced points past the end. An asynchronous
  /// fetch does so by itself, and must be awaited.
  void deposit(const Index& block);

  bool is_async() const { return fetch_.is_async; }
  int64_t block_count() const { return ceil_div(reduced_.points, tiling_.depth); }
  const SharedBlocks& shared() const { return shared_; }

 private:
  /// A vector that this thread copies, by its number along each direction within the block.
  struct Item {
    kernel::Value is_in_block;
    Index side;
    Index depth;
    kernel::Value fetched = {};
  };

  kernel::Value exists(const Index& block, const Item& item);
  kernel::Value read(const Index& block, const Item& item);
  kernel::Value masked_load(Site& site, kernel::Value is_wanted);
  kernel::Value place(const Index& block, const Item& item, int lane = 0);

  LoopWriter& writer_;
  kernel::Builder& builder_;
  const Nest& nest_;
  Side side_;
  FlatAxes reduced_;
  Site base_;
  Tiling tiling_;
  Fetch fetch_;
  SharedBlocks shared_;
  std::vector<Item> items_;
};

}  // namespace tenun::gpu
