#include "ops/statistics.h"

#include <algorithm>
#include <cmath>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/sorting.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// The shape of `x` with size 1 in every dimension but `dims`.
Shape reduced_part(const Tensor& x, const std::vector<int>& dims) {
  Shape shape(x.rank(), 1);
  for (const int dim : dims) shape[normalize_dim("reduce", dim, x.rank())] = x.dim(dim);
  return shape;
}

Size reduced_count(const Tensor& x, const std::vector<int>& dims) { return element_count(reduced_part(x, dims)); }

}  // namespace

Tensor mean(const Tensor& x, const std::vector<int>& dims, bool keep) {
  return sum(x, dims, keep) / size_constant(x, reduced_count(x, dims));
}

Tensor variance(const Tensor& x, const std::vector<int>& dims, bool keep, double correction) {
  // The mean is rounded, which matters where it is large beside the spread. A second pass finds what it missed.
  const Tensor roughly_centred = x - mean(x, dims, true);
  const Tensor centred = roughly_centred - mean(roughly_centred, dims, true);
  const Tensor squares = sum(centred * centred, dims, keep);
  return squares / parameter(x, std::max(0.0, static_cast<double>(reduced_count(x, dims)) - correction));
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

Extreme running_extreme(Aggregate aggregate, const Tensor& x, int dim) {
  const Tensor place = positions(x.dim(dim) <= INT32_MAX ? DType::I32 : DType::I64, x.shape(), dim);
  const Tensor wins = equal(x, prim::scan(x, dim, aggregate)) | is_nan(x);
  const Tensor last = prim::scan(where(wins, place, constant(place, 0)), dim, Aggregate::Max);
  return {prim::gather(x, last, dim), cast(last, DType::I64)};
}

Tensor running_log_sum_exp(Tensor x, int dim) {
  // No one shift keeps all the partial sums in range, so each element doubles its reach instead.
  Sizes before(x.rank());
  for (before[dim] = 1; before[dim] < x.dim(dim); before[dim] *= 2) {
    x = log_add_exp(prim::pad(x, x.shape(), before, Scalar::lowest(x.dtype())), x);
  }
  return x;
}

Tensor histogram(const Tensor& x, int64_t bins, double from, double to) {
  const Tensor all = flatten(x);
  Tensor least = from == to ? reduce(Aggregate::Min, all, {0}, false) : parameter(x, from);
  Tensor most = from == to ? reduce(Aggregate::Max, all, {0}, false) : parameter(x, to);
  const UsageError failure("this value comes from an earlier histogram over a range that is not finite");
  const Tensor is_finite = maximum(abs(least), abs(most)) < constant(x, INFINITY);
  const Tensor margin = require_all(cast(equal(least, most), x.dtype()), is_finite, std::make_exception_ptr(failure));
  least = least - margin;
  most = most + margin;
  const Tensor bin = cast((all - least) * static_cast<double>(bins) / (most - least), DType::I64);
  const Tensor is_inside = (all >= least) & (all <= most);
  const Tensor places = where(is_inside, minimum(bin, constant(bin, static_cast<double>(bins - 1))), constant(bin, -1));
  return prim::scatter(zeros(DType::I64, {bins}), places, cast(is_inside, DType::I64), 0, Aggregate::Sum);
}

Tensor grid_histogram(const Tensor& points, const std::vector<Tensor>& edges, const Tensor& weights) {
  Shape shape;
  Tensor cell = zeros(DType::I64, {points.dim(0)});
  Tensor is_inside = prim::constant({DType::Bool, 1});
  for (const Tensor& along : edges) {
    const Tensor x = select(points, 1, std::ssize(shape));
    const Size bins = along.dim(0) - 1;
    is_inside = is_inside & (x >= select(along, 0, 0)) & (x <= select(along, 0, bins));
    cell = cell * size_constant(cell, bins) + search_sorted(slice(along, 0, 1, bins - 1), x, true);
    shape.push_back(bins);
  }
  const Tensor terms = weights ? weights : prim::constant({DType::I64, 1}, cell.shape());
  const Tensor totals = prim::scatter(zeros(terms.dtype(), {element_count(shape)}),
                                      where(is_inside, cell, constant(cell, -1)), terms, 0, Aggregate::Sum);
  return reshape(cast(totals, points.dtype()), shape);
}

Tensor histogram_density(const Tensor& totals, const std::vector<Tensor>& edges) {
  Tensor density = totals / sum(totals, row_major(totals.rank()), false);
  for (int axis = 0; axis < totals.rank(); ++axis) {
    Shape shape(totals.rank() - axis, 1);
    shape[0] = totals.dim(axis);
    density = density / reshape(slice(edges[axis], 0, 1, shape[0]) - slice(edges[axis], 0, 0, shape[0]), shape);
  }
  return density;
}

}  // namespace tenun::ops
