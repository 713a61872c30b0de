#include "frontend/tile/algebra.h"

#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace tenun::tile {
namespace {

Value unchanged(size_t /*operand*/, const Value& gradient, const Value& /*result*/) { return gradient; }

}  // namespace

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return Tape::derive(prim::cast(x.tensor, dtype), {x}, [x](size_t, const Value& gradient, const Value&) {
    return cast(gradient, arithmetic_type(x.dtype()));
  });
}

Value reshape(const Value& x, Shape shape) {
  if (x.shape() == shape) return x;
  return Tape::derive(ops::reshape(x.tensor, std::move(shape)), {x},
                      [x](size_t, const Value& gradient, const Value&) { return reshape(gradient, x.shape()); });
}

Value expand(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : Tape::derive(ops::expand(x.tensor, shape), {x}, unchanged);
}

Tensor reduce_to(Aggregate aggregate, const Tensor& x, const Shape& shape) {
  const auto missing = x.rank() - std::ssize(shape);
  std::vector<int> dims;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (x.dim(dim) != (dim < missing ? Size(1) : shape[dim - missing])) dims.push_back(dim);
  }
  return ops::reshape(ops::reduce(aggregate, x, dims, false), shape);
}

Value sum_to(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return Tape::derive(reduce_to(Aggregate::Sum, x.tensor, shape), {x},
                      [x](size_t, const Value& gradient, const Value&) { return expand(gradient, x.shape()); });
}

Value take(const Value& table, const Tensor& rows) {
  const int64_t count = table.shape()[0];
  return Tape::derive(ops::take_unchecked(table.tensor, 0, rows), {table},
                      [=](size_t, const Value& gradient, const Value&) { return put(gradient, rows, count); });
}

Value put(const Value& values, const Tensor& rows, int64_t count) {
  Shape shape{count};
  shape.insert(shape.end(), values.shape().begin() + rows.rank(), values.shape().end());
  return Tape::derive(ops::put_unchecked(ops::zeros(values.dtype(), shape), 0, rows, values.tensor, Aggregate::Sum),
                      {values}, [rows](size_t, const Value& gradient, const Value&) { return take(gradient, rows); });
}

Value where(const Tensor& condition, const Value& a, const Value& b) {
  return Tape::derive(ops::where(condition, a.tensor, b.tensor), {a, b},
                      [condition](size_t operand, const Value& gradient, const Value&) {
                        return operand == 0 ? only_where(condition, gradient)
                                            : where(condition, constant(gradient, 0), gradient);
                      });
}

Value operator-(const Value& x) {
  return Tape::derive(prim::unary(Op::Neg, x.tensor), {x},
                      [](size_t, const Value& gradient, const Value&) { return -gradient; });
}

Value operator+(const Value& a, const Value& b) {
  return Tape::derive(ops::binary(Op::Add, a.tensor, b.tensor), {a, b}, unchanged);
}

Value operator-(const Value& a, const Value& b) {
  return Tape::derive(
      ops::binary(Op::Sub, a.tensor, b.tensor), {a, b},
      [](size_t operand, const Value& gradient, const Value&) { return operand == 0 ? gradient : -gradient; });
}

Value operator*(const Value& a, const Value& b) {
  return Tape::derive(
      ops::binary(Op::Mul, a.tensor, b.tensor), {a, b},
      [a, b](size_t operand, const Value& gradient, const Value&) { return gradient * (operand == 0 ? b : a); });
}

Value operator/(const Value& a, const Value& b) {
  return Tape::derive(ops::binary(Op::Div, a.tensor, b.tensor), {a, b},
                      [b](size_t operand, const Value& gradient, const Value& quotient) {
                        return operand == 0 ? gradient / b : -gradient * (quotient / b);
                      });
}

}  // namespace tenun::tile
