#include "ops/creation.h"

#include "ops/arithmetic.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// Each element's column less its row.
Tensor diagonals(Size rows, Size columns) {
  const Tensor column = positions(DType::I64, {rows, columns}, 1);
  return column - positions(DType::I64, {rows, columns}, 0);
}

Tensor triangle(const Tensor& x, int64_t diagonal, bool lower) {
  if (x.rank() < 2) throw UsageError("{} has no triangle: it needs at least two dimensions", x);
  const Tensor own = diagonals(x.dim(-2), x.dim(-1));
  const Tensor last = prim::parameter(Scalar::from_integer(DType::I64, diagonal));
  return where(lower ? own <= last : own >= last, x, constant(x, 0));
}

}  // namespace

Tensor arange(const Tensor& start, const Tensor& step, Size count) {
  return start + step * cast(prim::iota(DType::I64, {count}), start.dtype());
}

Tensor linspace(DType dtype, double start, double end, Size count) {
  const Tensor position = cast(prim::iota(DType::I64, {count}), arithmetic_type(dtype));
  const auto last = static_cast<double>(count - 1);
  const Tensor step = parameter(position, count > 1 ? (end - start) / last : 0);
  const Tensor from_start = parameter(position, start) + step * position;
  const Tensor from_end = parameter(position, end) - step * (last - position);
  return cast(where(position <= constant(position, last / 2), from_start, from_end), dtype);
}

Tensor eye(DType dtype, Size rows, Size columns) {
  const Tensor diagonal = diagonals(rows, columns);
  return cast(equal(diagonal, constant(diagonal, 0)), dtype);
}

Tensor lower_triangle(const Tensor& x, int64_t diagonal) { return triangle(x, diagonal, true); }
Tensor upper_triangle(const Tensor& x, int64_t diagonal) { return triangle(x, diagonal, false); }

Tensor pad_with(const Tensor& x, const Shape& shape, const Sizes& before, Scalar fill) {
  Tensor padded = prim::pad(x, shape, before, {x.dtype(), 0});
  if (fill.bits == 0) return padded;
  const Tensor is_inside = prim::pad(prim::constant({DType::Bool, 1}, x.shape()), shape, before, {DType::Bool, 0});
  return where(is_inside, padded, prim::parameter(fill));
}

}  // namespace tenun::ops
