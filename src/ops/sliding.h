#pragma once

#include "ops/pooling.h"

/// Windows over the last dimensions of a tensor, which has no half type. Unlike a `Pooling`, they may be padded by any
/// amount, and differently at the two ends.
namespace tenun::ops {

struct Sliding {
  /// Their `padding` is that before the first element.
  std::vector<Window> windows;
  Sizes after;
  /// As for `Window::count`.
  bool ceil = false;
};

/// Padding counts for nothing.
Tensor reduce_windows(Aggregate aggregate, const Tensor& x, const Sliding& sliding);
Tensor average_windows(const Tensor& x, const Sliding& sliding, bool counts_padding);
/// The gradient of the windows' elements: a value of `shape`, to which each of `taps` is added where it would be read.
/// They are [..., taps of a window, windows], and the dimensions before those are the first of `shape`.
Tensor add_windows(const Tensor& taps, const Shape& shape, const Sliding& sliding);
/// For each window, what `labels` holds at the first greatest element. They have the shape of the last dimensions.
Tensor label_greatest(const Tensor& x, const Sliding& sliding, const Tensor& labels);

}  // namespace tenun::ops
