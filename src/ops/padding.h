#pragma once

#include "record/tensor.h"

namespace tenun::ops {

/// What lies beyond the ends of a dimension.
enum class Border : uint8_t {
  Edge,     ///< a a | a b c | c c
  Reflect,  ///< c b | a b c | b a
  Wrap,     ///< b c | a b c | a b
};

/// `x` with `before` and `after` more elements along `dim`. They may exceed its size, or be negative to crop.
Tensor pad_border(const Tensor& x, int dim, int64_t before, int64_t after, Border border);
Tensor pad_border_gradient(const Tensor& gradient, int dim, int64_t before, int64_t after, Border border);

}  // namespace tenun::ops
