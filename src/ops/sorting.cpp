#include "ops/sorting.h"

#include <algorithm>
#include <bit>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/statistics.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// Up to this length, comparing all pairs side by side costs less than the gathers of a merge.
constexpr int64_t kLongestCounted = 128;

/// Integers that are ordered as the elements are to be.
Tensor keys_of(const Tensor& x) {
  if (!is_float(x.dtype())) return size_of(x.dtype()) < 4 ? cast(x, DType::I32) : x;
  const Tensor wide = widen(x);
  const DType dtype = wide.dtype() == DType::F64 ? DType::I64 : DType::I32;
  const Tensor bits = prim::bitcast(wide, dtype);
  const Tensor greatest = prim::constant(Scalar::highest(dtype));
  const Tensor magnitude = bits & greatest;
  return where(is_nan(wide), greatest, where(bits < constant(bits, 0), -magnitude, magnitude));
}

Tensor element_at(const Tensor& rows, const Tensor& places) { return prim::gather(rows, places, rows.rank() - 1); }

/// The greatest of `least` .. `least + range` that `holds`, where it holds for all below one for which it does.
Tensor last_that_holds(Tensor least, int64_t range, const auto& holds) {
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(range)); step > 0; step /= 2) {
    const Tensor further = least + static_cast<double>(step);
    least = where(holds(further), further, least);
  }
  return least;
}

/// Sorted stretches, one a row.
struct Runs {
  Tensor keys;
  Tensor origins;  ///< Each key's position in the dimension that is being sorted.

  Runs at(const Tensor& places) const { return {element_at(keys, places), element_at(origins, places)}; }
};

/// Sorts each row by counting, for each key, those that go before it. Keeps the first `count` at most.
Runs count_into_runs(const Runs& rows, int64_t count) {
  const DType index = rows.origins.dtype();
  const int64_t width = rows.keys.dim(1);
  const Tensor own = unsqueeze(rows.keys, 1);
  const Tensor other = unsqueeze(rows.keys, 2);
  const Tensor is_earlier = positions(index, {width, 1}, 0) < positions(index, {width}, 0);
  const Tensor ranks = sum(cast(where(is_earlier, other <= own, other < own), index), {1}, false);
  const Tensor kept = zeros(index, {rows.keys.dim(0), std::min(width, count)});
  return rows.at(prim::scatter(kept, ranks, positions(index, ranks.shape(), 1), 1, Aggregate::Assign));
}

/// Merges neighbouring runs. Each place of the result searches for how many of those before it the first run fills.
Runs merge(const Runs& runs, int64_t count) {
  const int64_t length = runs.keys.dim(1);
  const Shape paired{runs.keys.dim(0) / 2, 2 * length};
  const Runs pairs{reshape(runs.keys, paired), reshape(runs.origins, paired)};
  const Tensor place = positions(runs.origins.dtype(), {paired[0], std::min<Size>(paired[1], count)}, 1);
  const Tensor width = constant(place, static_cast<double>(length));
  const Tensor most = minimum(place, width);
  const auto second_after = [&](const Tensor& taken) { return place - taken + width; };
  const auto first_wins = [&](const Tensor& first, const Tensor& second) {
    return element_at(pairs.keys, first) <= element_at(pairs.keys, second);
  };
  const Tensor first = last_that_holds(place - most, length, [&](const Tensor& taken) {
    return (taken <= most) & first_wins(taken - 1, second_after(taken));
  });
  const Tensor second = second_after(first);
  const Tensor takes_first = (first < width) & ((second >= width + width) | first_wins(first, second));
  return pairs.at(where(takes_first, first, second));
}

/// The positions of the `count` least keys of each row, in order.
Tensor order_of(const Tensor& keys, int64_t count) {
  const int64_t rows = keys.dim(0);
  const int64_t length = keys.dim(1);
  const auto runs_a_row = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(length, kLongestCounted))));
  const Shape split{rows * runs_a_row, ceil_div(length, runs_a_row)};
  // The padding stays last, as no key is greater and it starts there.
  const Shape padded{rows, runs_a_row * split[1]};
  const Tensor origins = positions(padded[1] <= INT32_MAX / 2 ? DType::I32 : DType::I64, padded, 1);
  const Tensor all = prim::pad(keys, padded, {0, 0}, Scalar::highest(keys.dtype()));
  Runs runs = count_into_runs({reshape(all, split), reshape(origins, split)}, count);
  while (runs.keys.dim(0) > rows) runs = merge(runs, count);
  return runs.origins;
}

Sorted pick(const Sorted& sorted, const Tensor& places, int axis) {
  return {prim::gather(sorted.values, places, axis), prim::gather(sorted.positions, places, axis)};
}

}  // namespace

Sorted sort(const Tensor& x, int64_t dim, bool descending) {
  return top(x, dim, descending, x.rank() == 0 ? Size(1) : x.dim(normalize_dim("sort", dim, x.rank())));
}

Sorted top(const Tensor& x, int64_t dim, bool descending, int64_t count) {
  const int axis = normalize_dim("sort", dim, std::max(x.rank(), 1));
  const int64_t length = x.rank() == 0 ? Size(1) : x.dim(axis);
  if (count < 0 || count > length) throw UsageError("cannot take {} elements along dimension {} of {}", count, dim, x);
  if (x.rank() == 0) return {x, zeros(DType::I64, {})};
  Shape shape = x.shape();
  shape[axis] = count;
  if (element_count(shape) == 0) return {zeros(x.dtype(), shape), zeros(DType::I64, shape)};
  const Tensor keys = reshape(transpose(keys_of(x), axis, -1), {x.elements() / length, length});
  std::swap(shape[axis], shape.back());
  const Tensor order = transpose(reshape(order_of(descending ? ~keys : keys, count), shape), axis, -1);
  return {prim::gather(x, order, axis), cast(order, DType::I64)};
}

Sorted order_statistic(const Tensor& x, int64_t dim, int64_t rank) {
  const int axis = normalize_dim("order_statistic", dim, x.rank());
  const auto [values, origins] = top(x, axis, false, rank + 1);
  return {slice(values, axis, rank, 1), slice(origins, axis, rank, 1)};
}

Sorted median(const Tensor& x, int64_t dim, bool skips_nan) {
  const int axis = normalize_dim("median", dim, x.rank());
  const Tensor numbers = sum(cast(~is_nan(widen(x)), DType::I64), {axis}, true);
  const Tensor middle = (numbers - 1) / 2;
  const Tensor has_nan = numbers < constant(numbers, static_cast<double>(x.dim(axis)));
  return pick(sort(x, axis, false), skips_nan ? middle : where(has_nan, numbers, middle), axis);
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
  const Tensor keys = keys_of(sorted);
  const Tensor wanted = keys_of(sorted.rank() == 1 ? flatten(values) : values);
  const Tensor none = zeros(length <= INT32_MAX / 2 ? DType::I32 : DType::I64, wanted.shape());
  const Tensor found = last_that_holds(none, length, [&](const Tensor& passed) {
    const Tensor key = element_at(keys, passed - 1);
    return (passed <= constant(passed, static_cast<double>(length))) & (or_equal ? key <= wanted : key < wanted);
  });
  return reshape(cast(found, DType::I64), values.shape());
}

}  // namespace tenun::ops
