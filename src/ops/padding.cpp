#include "ops/padding.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// For each element of the padded dimension, its position among the `length` of the source.
Tensor sources(int64_t length, int64_t before, int64_t after, Border border) {
  const int64_t padded = length + before + after;
  if (length <= 0 || padded < 0) throw UsageError("pad: cannot pad a size of {} by {} and {}", length, before, after);
  const DType index = std::max({length, padded, std::abs(before)}) <= INT32_MAX / 4 ? DType::I32 : DType::I64;
  const Tensor position = prim::iota(index, {padded}) - static_cast<double>(before);
  const Tensor last = constant(position, static_cast<double>(length - 1));
  if (border == Border::Edge || length == 1) return clamp(position, constant(position, 0), last);
  const Tensor period = border == Border::Wrap ? last + 1 : last + last;
  const Tensor phase = binary(Op::Rem, binary(Op::Rem, position, period) + period, period);
  return border == Border::Wrap ? phase : minimum(phase, period - phase);
}

}  // namespace

Tensor pad_border(const Tensor& x, int dim, int64_t before, int64_t after, Border border) {
  dim = normalize_dim("pad", dim, x.rank());
  if (before == 0 && after == 0) return x;
  return take_unchecked(x, dim, sources(x.dim(dim), before, after, border));
}

Tensor pad_border_gradient(const Tensor& gradient, int dim, int64_t before, int64_t after, Border border) {
  dim = normalize_dim("pad", dim, gradient.rank());
  if (before == 0 && after == 0) return gradient;
  Shape shape = gradient.shape();
  shape[dim] -= before + after;
  const Tensor places = sources(shape[dim], before, after, border);
  return put_unchecked(zeros(gradient.dtype(), shape), dim, places, gradient, Aggregate::Sum);
}

}  // namespace tenun::ops
