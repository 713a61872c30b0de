#pragma once

#include <optional>

#include "schedule/gpu/flat.h"

namespace tenun::gpu {

/// The half type whose values a factor merely widens, if it does.
std::optional<DType> half_type_of(const Nest& nest, TermId factor);

/// A task's share of one factor of a product, in shared memory: `width` rows or columns by `depth` reduced points. It
/// has room for two blocks, so that one is filled while the other is multiplied.
class Panel {
 public:
  struct Sizes {
    int64_t width = 1;
    int64_t depth = 1;
    int64_t threads = 1;
    /// For matrix units, the panel holds the factor's half values, in the order that they have in memory. Otherwise
    /// the elements of one reduced point are consecutive.
    bool for_tiles = false;
  };

  /// The most shared memory that a panel takes, for elements of this size.
  static int64_t bytes(const Sizes& sizes, int64_t element_bytes, const Target& target);

  /// `first` is the task's first point along `side`, in units of the width. `base` holds its other positions.
  Panel(LoopWriter& writer, const Nest& nest, TermId factor, FlatAxes side, Index first, Site base, const Sizes& sizes);

  /// Starts to read this thread's share of a block into registers. Padding, windows and casts are dealt with here.
  void fetch(const Index& block);
  /// Puts what was fetched into the block's place, with zeros for the reduced points past the end.
  void deposit(const Index& block);

  int array() const { return array_; }
  /// Whether the reduced points of a row or column are consecutive.
  bool is_depth_inner() const { return depth_inner_; }
  int64_t stride() const { return stride_; }
  Index offset(const Index& block, const Index& along_side, const Index& along_depth) const;

 private:
  /// A vector that this thread copies, by its number along each direction within the block.
  struct Item {
    Index number;
    Index side;
    Index depth;
    kernel::Value fetched;
  };

  kernel::Value evaluate(TermId term, Site& site);
  int side_lanes() const { return along_depth_ ? 1 : lanes_; }
  int depth_lanes() const { return along_depth_ ? lanes_ : 1; }
  Index depth_number(const Index& block, const Item& item) const {
    return block * (sizes_.depth / depth_lanes()) + item.depth;
  }

  LoopWriter& writer_;
  kernel::Builder& builder_;
  const Nest& nest_;
  TermId factor_;
  FlatAxes side_;
  FlatAxes reduced_;
  Index first_;
  Site base_;
  Sizes sizes_;
  DType dtype_;
  bool along_depth_;  ///< The direction in which the factor lies in memory.
  bool depth_inner_;
  int lanes_;
  int64_t stride_;
  int64_t block_elements_;
  int array_;
  std::vector<Item> items_;
};

}  // namespace tenun::gpu
