#include "ops/selection.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/sorting.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {
namespace {

/// The last of running totals, or zero if there are none.
Tensor last_total(const Tensor& totals) {
  return totals.elements() == 0 ? zeros(totals.dtype(), {}) : select(totals, 0, totals.elements() - 1);
}

/// [elements of a slice, slices along `dim`]
Tensor slices_as_columns(const Tensor& x, int dim) {
  std::vector<int> order = row_major(x.rank());
  order.erase(order.begin() + dim);
  order.push_back(dim);
  return reshape(permute(x, order), {x.elements() / x.dim(dim), x.dim(dim)});
}

/// The positions that sort the columns. Each round ranks the keys within their rows, and joins neighbouring rows.
Tensor lexicographic_order(Tensor keys) {
  const Size columns = keys.dim(1);
  if (keys.dim(0) == 0) return prim::iota(DType::I64, {columns});
  while (keys.dim(0) > 1) {
    const Size pairs = ceil_div(keys.dim(0), 2);
    const Tensor ranks = search_sorted(sort(keys, 1, false).values, keys, false);
    const Tensor even = prim::pad(ranks, {2 * pairs, columns}, {0, 0}, {DType::I64, 0});
    keys = slice(even, 0, 0, pairs, 2) * static_cast<double>(columns) + slice(even, 0, 1, pairs, 2);
  }
  return sort(select(keys, 0, 0), 0, false).positions;
}

/// The element of an integer or Bool value that has only one.
Size read_integer(const Tensor& x) { return GraphBuilder::read_sizes(cast(x, DType::I64))[0]; }

Size greatest_bin(const Tensor& x) {
  if (const auto range = x.known_range(); range && range->first >= 0) return range->second;
  const UsageError failure("bincount: the input must not be negative");
  return read_integer(
      require_all(reduce(Aggregate::Max, x, {0}, false), x >= constant(x, 0), std::make_exception_ptr(failure)));
}

/// How often each number below `size` occurs in the I64 vector `bins`.
Tensor count_bins(const Tensor& bins, Size size) {
  return prim::scatter(zeros(DType::I64, {size}), bins, prim::constant({DType::I64, 1}, bins.shape()), 0,
                       Aggregate::Sum);
}

/// Integers that span no more numbers than there are of them need no sort: a table counts each number. Nothing if they
/// span more.
std::optional<Unique> unique_by_counting(const Tensor& x) {
  const Tensor least = cast(reduce(Aggregate::Min, x, {0}, false), DType::I64);
  const Tensor span = cast(reduce(Aggregate::Max, x, {0}, false), DType::I64) - least;
  const Tensor is_narrow = (span >= constant(span, 0)) & (span < size_parameter(x.elements()));
  const Size size = read_integer(where(is_narrow, span + 1, constant(span, 0)));
  if (size == 0) return std::nullopt;
  const Tensor counts = count_bins(cast(x, DType::I64) - least, size);
  const Tensor present = nonzero_positions(counts);
  const Tensor bins = cast(x, DType::I64) - least;
  const Tensor none = prim::constant(Scalar::highest(DType::I64), {size});
  const Tensor firsts = prim::scatter(none, bins, prim::iota(DType::I64, x.shape()), 0, Aggregate::Min);
  const Tensor places = prim::scan(cast(is_nonzero(counts), DType::I64), 0, Aggregate::Sum) - 1;
  return Unique{cast(present + least, x.dtype()), prim::gather(firsts, present, 0), prim::gather(places, bins, 0),
                prim::gather(counts, present, 0)};
}

}  // namespace

Tensor nonzero_positions(const Tensor& x, std::optional<Size> count) {
  const Tensor chosen = x.dtype() == DType::Bool ? x : is_nonzero(widen(x));
  const Tensor total = count_true(flatten(chosen), {0}, false);
  const auto leading = [&](Size length) { return top(flatten(chosen), 0, true, length).positions; };
  if (!count) return leading(read_integer(total));
  const Tensor found = prim::pad(leading(std::min(*count, x.elements())), {*count}, {0}, {DType::I64, 0});
  return where(prim::iota(DType::I64, {*count}) < total, found, constant(found, -1));
}

Tensor unravel(const Tensor& flat, const Shape& shape) {
  const Size count = flat.elements();
  if (shape.empty() || element_count(shape) == 0) return zeros(DType::I64, {count, std::ssize(shape)});
  const Strides strides = row_major_strides(shape);
  // Processors divide vectors of 32 bits far faster.
  const Tensor column = cast(reshape(flat, {count, 1}), element_count(shape) <= INT32_MAX ? DType::I32 : DType::I64);
  std::vector<Tensor> columns;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Tensor steps = column / size_constant(column, strides[dim]);
    columns.push_back(cast(dim == 0 ? steps : binary(Op::Rem, steps, size_constant(steps, shape[dim])), DType::I64));
  }
  return concatenate(columns, 1);
}

Tensor nonzero(const Tensor& x) { return unravel(nonzero_positions(x), x.shape()); }

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  expect_dtype("masked_select", "mask", mask, DType::Bool);
  const Shape shape = broadcast_shape("masked_select", x.shape(), mask.shape());
  const Tensor places = nonzero_positions(expand(mask, shape));
  return prim::gather(flatten(expand(x, shape)), places, 0);
}

Tensor masked_scatter(const Tensor& base, const Tensor& mask, const Tensor& source) {
  expect_dtype("masked_scatter", "mask", mask, DType::Bool);
  expect_dtype("masked_scatter", "source", source, base.dtype());
  const Tensor chosen = flatten(expand(mask, base.shape()));
  const Tensor seen =
      prim::scan(cast(chosen, base.elements() <= INT32_MAX ? DType::I32 : DType::I64), 0, Aggregate::Sum);
  const Tensor suffices =
      count_true(chosen, {0}, false) <= prim::parameter(Scalar::from_integer(DType::I64, source.elements()));
  const UsageError failure("this value comes from an earlier masked_scatter whose source {} was too small", source);
  const Tensor result = where(mask, reshape(prim::gather(flatten(source), seen - 1, 0), base.shape()), base);
  return require_all(result, suffices, std::make_exception_ptr(failure));
}

Tensor repeated_positions(const Tensor& counts, std::optional<int64_t> total) {
  expect_type("repeat_interleave", "tensor of counts", counts, {DType::I64, {counts.elements()}});
  const UsageError negative("repeat_interleave: a count is negative");
  Tensor ends = prim::scan(counts, 0, Aggregate::Sum);
  ends = require_all(ends, counts >= constant(counts, 0), std::make_exception_ptr(negative));
  if (total) {
    const UsageError differs("this value comes from an earlier repeat_interleave whose counts do not sum to {}",
                             *total);
    const Tensor agrees = equal(last_total(ends), prim::parameter(Scalar::from_integer(DType::I64, *total)));
    ends = require_all(ends, agrees, std::make_exception_ptr(differs));
  }
  // A place's position is the number of runs that have ended by then.
  return prim::scan(count_bins(ends, total ? Size(*total) : read_integer(last_total(ends))), 0, Aggregate::Sum);
}

Tensor count_occurrences(const Tensor& x, const Tensor& weights, int64_t least) {
  const Size size = std::max<Size>(least, std::min<Size>(greatest_bin(x), kMaxElements) + 1);
  const Tensor bins = cast(x, DType::I64);
  return weights ? prim::scatter(zeros(weights.dtype(), {size}), bins, weights, 0, Aggregate::Sum)
                 : count_bins(bins, size);
}

Tensor is_among(const Tensor& x, const Tensor& candidates) {
  // So many comparisons in vectors take about as long as one binary search.
  constexpr int64_t kMaxCompared = 32;
  const Size count = candidates.elements();
  if (count == 0 || x.elements() == 0) return zeros(DType::Bool, x.shape());
  const Tensor flat = flatten(x);
  if (count <= kMaxCompared || flat.elements() <= kMaxCompared)
    return reshape(reduce(Aggregate::Max, binary(Op::Eq, unsqueeze(flat, 1), candidates), {1}, false), x.shape());
  const Tensor sorted = sort(candidates, 0, false).values;
  // Without the last candidate, every place is in range.
  const Tensor places = search_sorted(slice(sorted, 0, 0, count - 1), flat, false);
  return reshape(binary(Op::Eq, prim::gather(sorted, places, 0), flat), x.shape());
}

Unique unique(const Tensor& x, int64_t dim) {
  const int axis = normalize_dim("unique", dim, x.rank());
  if (x.dim(axis) == 0) return unique_consecutive(x, axis);
  // Fewer are sorted faster than their span is read.
  constexpr int64_t kMinCounted = 1024;
  if (x.rank() == 1 && !is_float(x.dtype()) && x.elements().estimate() >= kMinCounted) {
    if (std::optional<Unique> counted = unique_by_counting(x)) return *std::move(counted);
  }
  const Tensor order = lexicographic_order(slices_as_columns(x, axis));
  Unique result = unique_consecutive(take_unchecked(x, axis, order), axis);
  result.firsts = prim::gather(order, result.firsts, 0);
  result.inverse = prim::scatter(zeros(DType::I64, order.shape()), order, result.inverse, 0, Aggregate::Assign);
  return result;
}

Unique unique_consecutive(const Tensor& x, int64_t dim) {
  const int axis = normalize_dim("unique_consecutive", dim, x.rank());
  const Size length = x.dim(axis);
  if (length == 0) {
    const Tensor none = zeros(DType::I64, {0});
    return {x, none, none, none};
  }
  const Tensor columns = widen(slices_as_columns(x, axis));
  const Tensor changes = unequal(slice(columns, 1, 1, length - 1), slice(columns, 1, 0, length - 1));
  const Tensor starts = prim::pad(reduce(Aggregate::Max, changes, {0}, false), {length}, {1}, {DType::Bool, 1});
  const Tensor firsts = nonzero_positions(starts);
  const Tensor ends = prim::pad(firsts, firsts.shape(), {-1}, Scalar::from_integer(DType::I64, length));
  return {take_unchecked(x, axis, firsts), firsts, prim::scan(cast(starts, DType::I64), 0, Aggregate::Sum) - 1,
          ends - firsts};
}

}  // namespace tenun::ops
