#include "ops/distance.h"

#include <cmath>

#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/selection.h"
#include "ops/statistics.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// [..., rows, columns, depth]
Tensor differences(const Tensor& a, const Tensor& b, double order) {
  expect_float("cdist", "first operand", a);
  expect_dtype("cdist", "second operand", b, a.dtype());
  if (a.rank() < 2 || b.rank() < 2 || a.dim(-1) != b.dim(-1) || !(order >= 0)) {
    throw UsageError("cdist: {} and {} must be matrices of one width, and the order {} not negative", a, b, order);
  }
  const Tensor rows = unsqueeze(widen(a), -2);
  return rows - unsqueeze(widen(b), -3);
}

/// The row-major positions above the diagonal.
Tensor pairs_among(const Tensor& x) {
  if (x.rank() != 2) throw UsageError("pdist: {} must be a matrix", x);
  const Size rows = x.dim(0);
  const Tensor row = positions(DType::I64, {rows, 1}, 0);
  return nonzero_positions(row < positions(DType::I64, {rows}, 0), rows * (rows - 1) / 2);
}

}  // namespace

Tensor distances(const Tensor& a, const Tensor& b, double order) {
  const Tensor difference = differences(a, b, order);
  const Tensor norms = vector_norm(difference, {difference.rank() - 1}, false, order);
  return cast(a.dim(-1) == 0 ? zeros(norms.dtype(), norms.shape()) : norms, a.dtype());
}

Tensor distances_backward(const Tensor& gradient, const Tensor& a, const Tensor& b, double order,
                          const Tensor& result) {
  const Tensor difference = differences(a, b, order);
  const Shape shape(difference.shape().begin(), difference.shape().end() - 1);
  const Tensor distance = unsqueeze(reshape(widen(result), shape), -1);
  const Tensor size = abs(difference);
  const Tensor zero = constant(size, 0);
  Tensor slope = sign(difference);
  if (order == 0) {
    slope = slope * zero;
  } else if (std::isinf(order)) {
    slope = where(equal(size, distance), slope, zero);
  } else if (order != 1) {
    const Tensor share = size / distance;
    slope = slope * (order == 2 ? share : binary(Op::Pow, share, parameter(size, order - 1)));
    slope = where(equal(size, zero) | equal(distance, zero), zero, slope);
  }
  return cast(sum(slope * unsqueeze(reshape(widen(gradient), shape), -1), {slope.rank() - 2}, false), a.dtype());
}

Tensor pair_distances(const Tensor& x, double order) {
  const Tensor pairs = pairs_among(x);
  return prim::gather(flatten(distances(x, x, order)), pairs, 0);
}

Tensor pair_distances_backward(const Tensor& gradient, const Tensor& x, double order, const Tensor& result) {
  const Tensor pairs = pairs_among(x);
  const auto symmetric = [&](const Tensor& upper) {
    const Tensor none = zeros(arithmetic_type(x.dtype()), {x.dim(0) * x.dim(0)});
    const Tensor half = reshape(prim::scatter(none, pairs, widen(upper), 0, Aggregate::Assign), {x.dim(0), x.dim(0)});
    return half + transpose(half, 0, 1);
  };
  const Tensor weights = symmetric(gradient);
  return distances_backward(weights, x, x, order, symmetric(result));
}

}  // namespace tenun::ops
