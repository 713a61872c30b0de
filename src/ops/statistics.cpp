#include "ops/statistics.h"

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"

namespace tenun::ops {
namespace {

/// The shape of `x` with size 1 in every dimension but `dims`.
Shape reduced_part(const Tensor& x, const std::vector<int>& dims) {
  Shape shape(x.rank(), 1);
  for (const int dim : dims) shape[normalize_dim("reduce", dim, x.rank())] = x.dim(dim);
  return shape;
}

double reduced_count(const Tensor& x, const std::vector<int>& dims) {
  return static_cast<double>(element_count(reduced_part(x, dims)));
}

}  // namespace

Tensor mean(const Tensor& x, const std::vector<int>& dims, bool keep) {
  return sum(x, dims, keep) / reduced_count(x, dims);
}

Tensor variance(const Tensor& x, const std::vector<int>& dims, bool keep, double correction) {
  // The mean is rounded, which matters where it is large beside the spread. A second pass finds what it missed.
  const Tensor roughly_centred = x - mean(x, dims, true);
  const Tensor centred = roughly_centred - mean(roughly_centred, dims, true);
  const Tensor squares = sum(centred * centred, dims, keep);
  return squares / parameter(x, std::max(0.0, reduced_count(x, dims) - correction));
}

Tensor vector_norm(const Tensor& x, const std::vector<int>& dims, bool keep, double order) {
  if (order == 0) return sum(cast(is_nonzero(x), x.dtype()), dims, keep);
  if (order == 1 || reduced_count(x, dims) == 1) return sum(abs(x), dims, keep);
  if (order == 2) return sqrt(sum(x * x, dims, keep));
  if (std::isinf(order)) return reduce(order > 0 ? Aggregate::Max : Aggregate::Min, abs(x), dims, keep);
  const Tensor total = sum(binary(Op::Pow, abs(x), parameter(x, order)), dims, keep);
  return binary(Op::Pow, total, parameter(x, 1 / order));
}

Extreme find_extreme(Aggregate aggregate, const Tensor& x, const std::vector<int>& dims, bool keep) {
  const Tensor best = reduce(aggregate, x, dims, true);
  Tensor wins = equal(x, best);
  if (is_float(x.dtype())) wins = wins | is_nan(x);
  const Shape part = reduced_part(x, dims);
  const DType position_type = element_count(part) <= INT32_MAX ? DType::I32 : DType::I64;
  const Tensor places = prim::iota(position_type, part);
  const Tensor first =
      reduce(Aggregate::Min, where(wins, places, prim::constant(Scalar::highest(position_type))), dims, keep);
  return {reshape(best, first.shape()), cast(first, DType::I64)};
}

}  // namespace tenun::ops
