#include "ops/trigonometry.h"

#include <cmath>
#include <numbers>

#include "ops/approximation.h"
#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

/// The lesser magnitude over the greater: 0 for two zeros, and 1 for two infinities.
Tensor ratio_of(const Tensor& a, const Tensor& b) {
  return where(equal(a, b), cast(is_nonzero(a), a.dtype()), minimum(a, b) / maximum(a, b));
}

/// For 0 to 1, by Taylor's series about whichever end is nearer in angle.
Tensor atan_of_ratio(const Tensor& ratio) {
  const Tensor is_steep = ratio > constant(ratio, std::numbers::sqrt2 - 1);
  const Tensor x = where(is_steep, (ratio - 1) / (ratio + 1), ratio);
  const Tensor square = x * x;
  Tensor tail = constant(x, 0);
  for (int term = x.dtype() == DType::F64 ? 20 : 9; term > 0; --term) tail = square * (1.0 / (2 * term + 1) - tail);
  const Tensor angle = x - x * tail;
  return where(is_steep, angle + pi / 4, angle);
}

/// `exp(x) / 2`, which is finite a little further than `exp(x)`.
Tensor half_exp(const Tensor& x) {
  const Tensor root = exp(x * 0.5);
  return root * 0.5 * root;
}

Tensor cosine_of(const Tensor& sine) { return sqrt((1.0 - sine) * (sine + 1)); }

}  // namespace

Tensor asin(const Tensor& x) { return atan2(x, cosine_of(x)); }
Tensor acos(const Tensor& x) { return atan2(cosine_of(x), x); }
Tensor atan(const Tensor& x) { return atan2(x, constant(x, 1)); }

Tensor atan2(const Tensor& y, const Tensor& x) {
  const Tensor height = abs(y);
  const Tensor width = abs(x);
  const Tensor octant = atan_of_ratio(ratio_of(height, width));
  const Tensor quadrant = where(height > width, pi / 2 - octant, octant);
  return copy_sign(where(sign_bit(x), pi - quadrant, quadrant), y);
}

Tensor hypot(const Tensor& a, const Tensor& b) {
  const Tensor first = abs(a);
  const Tensor second = abs(b);
  const Tensor ratio = ratio_of(first, second);
  const Tensor length = maximum(first, second) * sqrt(ratio * ratio + 1);
  return where(is_equal_to(first, INFINITY) | is_equal_to(second, INFINITY), constant(a, INFINITY), length);
}

Tensor sinh(const Tensor& x) {
  const Tensor size = abs(x);
  const Tensor grown = prim::unary(Op::Expm1, size);
  const Tensor near = (grown + grown / (grown + 1)) * 0.5;
  return copy_sign(where(size > constant(x, kLargeExponent), half_exp(size), near), x);
}

Tensor cosh(const Tensor& x) {
  const Tensor half = half_exp(abs(x));
  return half + 0.25 / half;
}

Tensor asinh(const Tensor& x) {
  const Tensor size = abs(x);
  const Tensor square = x * x;
  const Tensor near = log1p(size + square / (sqrt(square + 1) + 1));
  return copy_sign(where(size > constant(x, kLarge), log(size) + ln2, near), x);
}

Tensor acosh(const Tensor& x) {
  const Tensor excess = x - 1;
  const Tensor near = log1p(excess + sqrt(excess) * sqrt(x + 1));
  return where(x > constant(x, kLarge), log(x) + ln2, near);
}

Tensor atanh(const Tensor& x) {
  const Tensor size = abs(x);
  return copy_sign(log1p(size * 2 / (1.0 - size)) * 0.5, x);
}

}  // namespace tenun::ops
