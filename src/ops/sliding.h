#pragma once

#include "ops/pooling.h"

/// Windows over the last dimensions of a tensor, which has no half type. Unlike a `Pooling`, they may be padded by any
/// amount, and differently at the two ends.
namespace tenun::ops {

struct Sliding {
  /// Their `padding` is that before the first element.
  std::vector<Window> windows;
  std::vector<int64_t> after;
  /// As for `Window::count`.
  bool ceil = false;
};

/// Padding counts for nothing.
Tensor reduce_windows(Aggregate aggregate, const Tensor& x, const Sliding& sliding);
Tensor average_windows(const Tensor& x, const Sliding& sliding, bool counts_padding);
/// For each window, what `labels` holds at the first greatest element. They have the shape of the last dimensions.
Tensor label_greatest(const Tensor& x, const Sliding& sliding, const Tensor& labels);

}  // namespace tenun::ops
