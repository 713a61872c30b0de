#pragma once

#include <string_view>

#include "graph/node.h"

namespace tenun::ops {

/// How a convolution or a pooling slides along one dimension: tap `t` of window `w` is the element at
/// `stride * w + dilation * t - padding`.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  Size padding = 0;
  int64_t dilation = 1;

  /// The number of elements from the first tap to the last.
  int64_t span() const { return dilation * (size - 1) + 1; }

  /// Throws UsageError in the name of the operator `name` unless every field is in its range.
  void check(std::string_view name) const;

  /// The number of windows along dimension `dim` of `input`. With `ceil`, the last may reach past the padding, if it
  /// starts before it. Throws UsageError if there is none.
  Size count(std::string_view name, const Shape& input, int dim, bool ceil = false) const;

  /// The position read, given which of a contraction's `indices` count the windows and the taps.
  Affine map(int window, int tap, int indices) const;
};

}  // namespace tenun::ops
