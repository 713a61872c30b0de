// Each slice finds its segment by a running count of the offsets. The reduction is then a scatter of whole slices,
// and its gradient a gather.

#include "ops/segments.h"

#include <cmath>

#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// The slices of the data, and the results, as the rows of two matrices.
class Rows {
 public:
  explicit Rows(const Segments& segments) : axis_(segments.offsets.rank() - 1) {
    const Size count = segments.offsets.dim(-1) - 1;
    const Size length = segments.data.dim(axis_);
    const Size outer = segments.offsets.elements() / (count + 1);
    const Tensor offsets = reshape(segments.offsets, {outer, count + 1});
    const Tensor starts = slice(offsets, 1, 0, count);
    const Tensor ends = slice(offsets, 1, 1, count);
    const Tensor zero = constant(offsets, 0);
    const Tensor is_valid = (zero <= starts) & (starts <= ends) & (ends <= size_parameter(length));
    const UsageError failure(
        "this value comes from an earlier segment_reduce with a negative length, or past its data");
    const Tensor checked = require_all(offsets, is_valid, std::make_exception_ptr(failure));
    const Tensor ones = expand(constant(offsets, 1), offsets.shape());
    const Tensor marks = prim::scatter(zeros(DType::I64, {outer, length}), checked, ones, 1, Aggregate::Sum);
    const Tensor own = prim::scan(marks, 1, Aggregate::Sum) - 1;
    const Tensor first = prim::iota(DType::I64, {outer, 1}) * size_parameter(count);
    segment_ = flatten(where((own >= zero) & (own < size_parameter(count)), first + own, constant(own, -1)));
    lengths_ = reshape(ends - starts, {outer * count, 1});
  }

  Tensor of(const Tensor& x) const {
    const auto inner = x.shape().begin() + axis_ + 1;
    return reshape(x, {element_count({x.shape().begin(), inner}), element_count({inner, x.shape().end()})});
  }

  const Tensor& lengths() const { return lengths_; }
  Tensor is_in_segment() const { return unsqueeze(segment_ >= constant(segment_, 0), 1); }

  /// `initial` may be absent.
  Tensor reduced(const Tensor& slices, Aggregate aggregate, const Tensor& initial = {}) const {
    const Tensor start = initial ? initial : prim::constant(identity(aggregate, slices.dtype()));
    return put_unchecked(expand(start, {lengths_.dim(0), slices.dim(1)}), 0, segment_, slices, aggregate);
  }

  /// For each slice, the row of its segment.
  Tensor spread(const Tensor& results) const { return take_unchecked(results, 0, segment_); }

  /// For each element, how many others in its segment are true.
  Tensor others_true(const Tensor& flags) const {
    const Tensor ones = cast(flags, DType::I32);
    return spread(reduced(ones, Aggregate::Sum)) - ones;
  }

 private:
  int axis_;
  Tensor segment_;
  Tensor lengths_;
};

/// The product of each element's fellows. A zero or a NaN cannot be divided out of the `result`.
Tensor product_of_others(const Rows& rows, const Tensor& x, const Tensor& initial, const Tensor& result) {
  const Tensor is_zero = is_equal_to(x, 0);
  const Tensor is_special = is_zero | is_nan(x);
  const Tensor ordinary = rows.spread(rows.reduced(where(is_special, constant(x, 1), x), Aggregate::Product, initial));
  const Tensor with_zeros = where(is_nonzero(rows.others_true(is_zero)), ordinary * 0, ordinary);
  const Tensor with_all = where(is_nonzero(rows.others_true(is_nan(x))), constant(x, NAN), with_zeros);
  return where(is_special, with_all, result / x);
}

}  // namespace

Tensor offsets_of_lengths(const Tensor& lengths, std::optional<Size> total) {
  const int axis = lengths.rank() - 1;
  Shape shape = lengths.shape();
  shape.back() = shape.back() + 1;
  Sizes before(shape.size());
  before.back() = 1;
  Tensor offsets = prim::pad(prim::scan(lengths, axis, Aggregate::Sum), shape, before, {DType::I64, 0});
  if (!total) return offsets;
  const UsageError failure("this value comes from an earlier segment_reduce whose lengths do not add up to its data's");
  return require_all(offsets, equal(select(offsets, axis, lengths.dim(axis)), size_parameter(*total)),
                     std::make_exception_ptr(failure));
}

Tensor reduce_segments(const Segments& segments) {
  const Rows rows(segments);
  Tensor result = rows.reduced(rows.of(segments.data), segments.aggregate, segments.initial);
  if (segments.averages) {
    const Tensor lengths = cast(rows.lengths(), result.dtype());
    result = result / (segments.initial ? maximum(lengths, constant(lengths, 1)) : lengths);
  }
  Shape shape = segments.data.shape();
  shape[segments.offsets.rank() - 1] = segments.offsets.dim(-1) - 1;
  return reshape(result, std::move(shape));
}

Tensor reduce_segments_backward(const Tensor& gradient, const Segments& segments, const Tensor& result) {
  constexpr std::string_view kName = "segment_reduce_backward";
  ValueType expected = segments.data.type();
  expected.shape[segments.offsets.rank() - 1] = segments.offsets.dim(-1) - 1;
  expect_type(kName, "gradient", gradient, expected);
  expect_type(kName, "result", result, expected);

  const Rows rows(segments);
  const Tensor x = rows.of(segments.data);
  const Tensor zero = constant(x, 0);
  const Tensor dy = rows.of(gradient);
  Tensor dx = rows.spread(segments.averages ? dy / cast(rows.lengths(), x.dtype()) : dy);
  if (segments.aggregate == Aggregate::Product) {
    dx = dx * product_of_others(rows, x, segments.initial, rows.spread(rows.of(result)));
  } else if (segments.aggregate != Aggregate::Sum) {
    const Tensor wins = equal(x, rows.spread(rows.of(result))) | is_nan(x);
    // As in PyTorch, ties share only a positive gradient.
    const Tensor share = where(dx > zero, dx / cast(rows.others_true(wins) + 1, x.dtype()), dx);
    dx = where(wins, share, zero);
  }
  return reshape(where(rows.is_in_segment(), dx, zero), segments.data.shape());
}

}  // namespace tenun::ops
