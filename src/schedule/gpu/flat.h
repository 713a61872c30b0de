#pragma once

#include "schedule/nest/loops.h"

namespace tenun {

/// Axes that are walked as one, in row-major order. Threads take consecutive numbers along it, so none is idle because
/// an inner axis is short.
struct FlatAxes {
  FlatAxes(const Nest& nest, std::vector<int> which);

  /// Moves the site to the vector of `lanes` points from point `number * lanes` on. The lanes divide the last axis.
  /// A number past the end stands for the last vector, so that loads need no mask.
  void place(LoopWriter& writer, const Index& number, int lanes, Site& site) const;
  /// The same for vector `number` of a block of `width` points. Blocks that divide the last axis share their other
  /// positions.
  void place_in_block(LoopWriter& writer, const Index& block, int64_t width, const Index& number, int lanes,
                      Site& site) const;
  /// Whether the number is not past the end.
  kernel::Value contains(LoopWriter& writer, const Index& number, int lanes) const;

  std::vector<int> axes;
  Shape extents;
  int64_t points;
};

/// A variable for each digit of a number that is below the product of `counts`, most significant first.
Position digits(LoopWriter& writer, const Index& number, const Shape& counts);

/// The number itself where it is below `count`, and otherwise the last one that is.
Index clamped(LoopWriter& writer, const Index& number, int64_t count);
kernel::Value is_below(LoopWriter& writer, const Index& number, int64_t count);

}  // namespace tenun
