#include "ops/embedding_bag.h"

#include <cmath>

#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/statistics.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "embedding_bag";

/// The bag of each index, or -1 if the index is skipped.
Tensor counted_owners(const Bags& bags, const Tensor& owners) {
  if (bags.skipped < 0) return cast(owners, DType::I64);
  const Tensor skipped = prim::parameter(Scalar::from_integer(DType::I64, bags.skipped));
  return where(equal(cast(bags.indices, DType::I64), skipped), prim::constant(Scalar::from_integer(DType::I64, -1)),
               cast(owners, DType::I64));
}

Tensor weighted(const Tensor& rows, const Bags& bags) {
  return bags.weights ? rows * unsqueeze(widen(bags.weights), 1) : rows;
}

Tensor averaged(const Tensor& totals, const Bags& bags, const Tensor& sizes) {
  if (bags.mode != Bags::Mode::Mean) return totals;
  return totals / unsqueeze(cast(maximum(sizes, constant(sizes, 1)), totals.dtype()), 1);
}

Tensor ends_after(const Tensor& starts, int64_t total) {
  return pad_with(starts, starts.shape(), {-1}, Scalar::from_integer(DType::I64, total));
}

Tensor checked_starts(const Tensor& given, int64_t total) {
  const Tensor starts = cast(given, DType::I64);
  const Tensor ends = ends_after(starts, total);
  const Tensor is_later = is_nonzero(prim::iota(DType::I64, starts.shape()));
  const UsageError failure("this value comes from an earlier {} whose offsets do not ascend from 0 to at most {}",
                           kName, total);
  return require_all(starts, (starts <= ends) & (is_later | is_equal_to(starts, 0)), std::make_exception_ptr(failure));
}

/// An index belongs to the last of the bags that have started by its place.
Tensor owners_of(const Tensor& starts, Size total) {
  const DType dtype = starts.elements() <= INT32_MAX ? DType::I32 : DType::I64;
  const Tensor started = put_unchecked(zeros(dtype, {total}), 0, starts, prim::constant({dtype, 1}), Aggregate::Sum);
  return prim::scan(started, 0, Aggregate::Sum) - 1;
}

}  // namespace

Bagged embedding_bag(const Tensor& table, const Bags& bags, const Tensor& starts, int64_t count) {
  expect_float(kName, "table", table);
  if (table.rank() != 2 || bags.indices.rank() != 1 || starts.rank() != 1 || count < 0) {
    throw UsageError("{}: needs a matrix and two vectors, not {}, {} and {}", kName, table, bags.indices, starts);
  }
  expect_type(kName, "tensor of weights", bags.weights, {table.dtype(), bags.indices.shape()});
  const Tensor rows = weighted(widen(take(kName, table, 0, bags.indices)), bags);
  const Tensor place = prim::iota(DType::I64, bags.indices.shape());
  const Tensor checked = checked_starts(starts, place.elements());
  const Tensor owners = cast(owners_of(checked, place.elements()), DType::I64);
  const Tensor counted = counted_owners(bags, owners);
  const Tensor sizes = bags.skipped < 0
                           ? slice(ends_after(checked, place.elements()) - checked, 0, 0, count)
                           : put_unchecked(zeros(DType::I64, {count}), 0, counted, constant(place, 1), Aggregate::Sum);
  const Shape shape{count, table.dim(1)};
  const auto combine = [&](Aggregate aggregate, const Tensor& values) {
    return put_unchecked(prim::constant(identity(aggregate, values.dtype()), shape), 0, counted, values, aggregate);
  };
  if (bags.mode != Bags::Mode::Max) {
    return {cast(averaged(combine(Aggregate::Sum, rows), bags, sizes), table.dtype()), {owners, sizes, {}}};
  }
  // As in PyTorch, a NaN wins only if it comes first.
  const Tensor nowhere = prim::constant(Scalar::highest(DType::I64));
  const Tensor column = unsqueeze(place, 1);
  const Tensor is_first = equal(column, take_unchecked(combine(Aggregate::Min, column), 0, counted));
  const Tensor unordered = where(is_first, constant(rows, INFINITY), constant(rows, -INFINITY));
  const Tensor keys = where(is_nan(rows), unordered, rows);
  const Tensor wins = equal(keys, take_unchecked(combine(Aggregate::Max, keys), 0, counted));
  const Tensor first = combine(Aggregate::Min, where(wins, column, nowhere));
  const Tensor winners = take_unchecked(cast(bags.indices, DType::I64), 0, first);
  return {cast(prim::gather(rows, first, 0), table.dtype()), {owners, sizes, winners}};
}

Tensor embedding_bag_backward(const Tensor& gradient, int64_t rows, const Bags& bags, const BagContents& contents) {
  const Tensor dy = widen(gradient);
  const Tensor none = zeros(dy.dtype(), {rows, dy.dim(1)});
  if (bags.mode == Bags::Mode::Max) {
    const Tensor is_filled = unsqueeze(is_nonzero(contents.sizes), 1);
    const Tensor winners = where(is_filled, contents.winners, constant(contents.winners, -1));
    return cast(prim::scatter(none, winners, dy, 0, Aggregate::Sum), gradient.dtype());
  }
  const Tensor indices = check_indices(kName, bags.indices, 0, rows);
  const Tensor shares = take_unchecked(averaged(dy, bags, contents.sizes), 0, counted_owners(bags, contents.owners));
  return cast(put_unchecked(none, 0, indices, weighted(shares, bags), Aggregate::Sum), gradient.dtype());
}

Tensor embedding_bag_weights_backward(const Tensor& gradient, const Tensor& table, const Bags& bags,
                                      const Tensor& owners) {
  const Tensor dy = take_unchecked(widen(gradient), 0, counted_owners(bags, owners));
  return cast(sum(dy * take(kName, widen(table), 0, bags.indices), {1}, false), gradient.dtype());
}

Tensor limit_rows(const Tensor& table, const Tensor& indices, double limit, double order) {
  constexpr double kGuard = 1e-7;  // PyTorch's.
  expect_float("embedding_renorm", "table", table);
  if (table.rank() != 2) throw UsageError("embedding_renorm: the table {} must be a matrix", table);
  const std::vector list{flatten(indices)};
  const Tensor rows = widen(index(table, list));
  const Tensor norms = vector_norm(rows, {1}, true, order);
  const Tensor most = parameter(rows, limit);
  const Tensor limited = where(norms > most, rows * (most / (norms + kGuard)), rows);
  return index_put(table, list, cast(limited, table.dtype()), Aggregate::Assign);
}

}  // namespace tenun::ops
