#pragma once

#include <optional>
#include <vector>

#include "ops/window.h"
#include "record/tensor.h"

/// Pooling over the last dimensions of a tensor, one for each window.
namespace tenun::ops {

struct Pooling {
  std::vector<Window> windows;
  /// Rounds the number of windows up, as `Window::count` says.
  bool ceil = false;
};

struct MaxPooled {
  Tensor values;
  /// The I64 row-major position, within the pooled dimensions, of the first greatest element, or of the last NaN.
  Tensor indices;
};

MaxPooled max_pool(const Tensor& input, const Pooling& pooling);
Tensor max_pool_backward(const Tensor& gradient, const Tensor& indices, const ValueType& input, const Pooling& pooling);

/// What the sum of a window is divided by.
struct Divisor {
  bool counts_padding = true;
  std::optional<int64_t> fixed = std::nullopt;
};

/// The windows of an average are not dilated.
Tensor average_pool(const Tensor& input, const Pooling& pooling, Divisor divisor);
Tensor average_pool_backward(const Tensor& gradient, const ValueType& input, const Pooling& pooling, Divisor divisor);

/// Brings the last dimensions to `sizes`. Window `w` of `n` over a length `l` runs from floor(w * l / n) up to
/// ceil((w + 1) * l / n).
Tensor adaptive_average_pool(const Tensor& input, const Shape& sizes);
Tensor adaptive_average_pool_backward(const Tensor& gradient, const ValueType& input, int axes);

/// Over the same windows.
MaxPooled adaptive_max_pool(const Tensor& input, const Shape& sizes);

/// Over windows of the size `window`, whose starts are evenly spaced but for a phase, and the last of which ends the
/// input. `phases` are from 0 up to 1, and have the other dimensions of the input and one for the pooled axes.
MaxPooled fractional_max_pool(const Tensor& input, const Shape& window, const Shape& sizes, const Tensor& phases);

/// Zeros whose last dimensions are `sizes`, with each of `values` aggregated at its index, as MaxPooled counts them.
Tensor unpool(const Tensor& values, const Tensor& indices, const Shape& sizes, Aggregate aggregate);

}  // namespace tenun::ops
