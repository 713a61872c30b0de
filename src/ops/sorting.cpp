#include "ops/sorting.h"

#include <algorithm>
#include <bit>

#include "graph/sorting.h"
#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/statistics.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// The elements along `axis` from the rank `first` on, which is a scalar or has size 1 there.
Sorted ranked(const Tensor& x, int axis, bool descending, const Tensor& first, Size count) {
  Shape shape = x.shape();
  shape[axis] = count;
  if (element_count(shape) == 0) return {zeros(x.dtype(), shape), zeros(DType::I64, shape)};
  std::swap(shape[axis], shape.back());
  const Size rows = element_count({shape.begin(), shape.end() - 1});
  const auto as_rows = [&](const Tensor& each) { return reshape(transpose(each, axis, -1), {rows, each.dim(axis)}); };
  const Tensor sorted = prim::sort(as_rows(x), descending, first.rank() == 0 ? first : as_rows(first), count);
  const Tensor order = transpose(reshape(sorted, shape), axis, -1);
  return {prim::gather(x, order, axis), cast(order, DType::I64)};
}

/// Integers that compare as the elements are sorted.
Tensor comparable(const Tensor& x) {
  if (!is_float(x.dtype())) return x;
  const Tensor wide = widen(x);
  const Tensor bits = prim::bitcast(wide, float_key_type(wide.dtype()));
  return float_key(wide.dtype(), bits, [](Scalar value) { return prim::constant(value); }, prim::binary, prim::select);
}

Sorted pick(const Sorted& sorted, const Tensor& places, int axis) {
  return {prim::gather(sorted.values, places, axis), prim::gather(sorted.positions, places, axis)};
}

}  // namespace

Sorted sort(const Tensor& x, int64_t dim, bool descending) {
  return top(x, dim, descending, x.rank() == 0 ? Size(1) : x.dim(normalize_dim("sort", dim, x.rank())));
}

Sorted top(const Tensor& x, int64_t dim, bool descending, Size count) {
  const int axis = normalize_dim("sort", dim, std::max(x.rank(), 1));
  const Size length = x.rank() == 0 ? Size(1) : x.dim(axis);
  if (count < 0 || count > length) throw UsageError("cannot take {} elements along dimension {} of {}", count, dim, x);
  if (x.rank() == 0) return {x, zeros(DType::I64, {})};
  return ranked(x, axis, descending, zeros(DType::I64, {}), count);
}

Sorted order_statistic(const Tensor& x, int64_t dim, int64_t rank) {
  return ranked(x, normalize_dim("order_statistic", dim, x.rank()), false, size_parameter(rank), 1);
}

Sorted median(const Tensor& x, int64_t dim, bool skips_nan) {
  const int axis = normalize_dim("median", dim, x.rank());
  if (!is_float(x.dtype())) return ranked(x, axis, false, size_parameter((x.dim(axis) - 1) / 2), 1);
  const Tensor numbers = count_true(~is_nan(widen(x)), {axis}, true);
  const Tensor middle = (numbers - 1) / 2;
  const Tensor has_nan = numbers < size_parameter(x.dim(axis));
  return ranked(x, axis, false, skips_nan ? middle : where(has_nan, numbers, middle), 1);
}

Sorted mode(const Tensor& x, int64_t dim) {
  const int axis = normalize_dim("mode", dim, x.rank());
  const Sorted sorted = sort(x, axis, false);
  const Tensor wide = widen(sorted.values);
  Sizes by_one(x.rank());
  by_one[axis] = 1;
  const Tensor continues = equal(wide, prim::pad(wide, x.shape(), std::move(by_one), {wide.dtype(), 0}));
  const Tensor place = positions(DType::I64, x.shape(), axis);
  const Tensor run_start = prim::scan(where(continues, constant(place, 0), place), axis, Aggregate::Max);
  return pick(sorted, find_extreme(Aggregate::Max, place - run_start, {axis}, true).position, axis);
}

Tensor search_sorted(const Tensor& sorted, const Tensor& values, bool or_equal) {
  expect_dtype("search_sorted", "tensor of values", values, sorted.dtype());
  const auto leading = [](const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 1); };
  if (sorted.rank() == 0 || (sorted.rank() > 1 && (values.rank() == 0 || leading(sorted) != leading(values)))) {
    throw UsageError("search_sorted: {} must be a vector, or differ from {} only in its last size", sorted, values);
  }
  const int64_t length = sorted.dim(-1);
  if (length == 0 || values.elements() == 0) return zeros(DType::I64, values.shape());
  const Tensor keys = comparable(sorted);
  const Tensor wanted = comparable(sorted.rank() == 1 ? flatten(values) : values);
  Tensor found = zeros(length <= INT32_MAX / 2 ? DType::I32 : DType::I64, wanted.shape());
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(length)); step > 0; step /= 2) {
    const Tensor further = found + static_cast<double>(step);
    const Tensor key = prim::gather(keys, further - 1, keys.rank() - 1);
    const Tensor is_passed = or_equal ? key <= wanted : key < wanted;
    found = where((further <= constant(further, static_cast<double>(length))) & is_passed, further, found);
  }
  return reshape(cast(found, DType::I64), values.shape());
}

}  // namespace tenun::ops
