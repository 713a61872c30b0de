#include "ops/matrix_steps.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/loop.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace tenun::ops {
namespace {

Complex line_at(const Complex& a, int dim, const Tensor& number) {
  return each_part(a, [&](const Tensor& part) { return take_unchecked(part, dim, reshape(number, {1})); });
}

Complex zero_unless(const Tensor& condition, const Complex& a) {
  return where(condition, a, Complex{constant(a.real, 0)});
}

/// A copy whose last dimension is innermost in memory, however `x` lies. A loop's states keep their layouts.
Tensor in_row_major_order(const Tensor& x) {
  return reshape(prim::update(prim::blank({x.dtype(), {x.elements()}}), x, row_major_strides(x.shape()), 0), x.shape());
}

std::vector<Tensor> parts_of(const std::vector<Complex>& states) {
  std::vector<Tensor> parts;
  for (const auto& [real, imaginary] : states) {
    parts.push_back(real);
    if (imaginary) parts.push_back(imaginary);
  }
  return parts;
}

/// `states` with their parts replaced.
std::vector<Complex> with_parts(std::vector<Complex> states, const std::vector<Tensor>& parts) {
  auto next = parts.begin();
  for (auto& [real, imaginary] : states) {
    real = *next++;
    if (imaginary) imaginary = *next++;
  }
  return states;
}

}  // namespace

Complex reshaped(const Complex& z, const Shape& shape) {
  return each_part(z, [&](const Tensor& part) { return reshape(part, shape); });
}

Complex permuted(const Complex& z, const std::vector<int>& order) {
  return each_part(z, [&](const Tensor& part) { return permute(part, order); });
}

Complex times(const Complex& a, const Complex& b) {
  return bilinear(a, b, [](const Tensor& x, const Tensor& y) { return matmul("matmul", x, y); });
}

Tensor row_numbers(const Complex& a) { return prim::iota(DType::I32, {a.dim(0), 1, 1}); }
Tensor column_numbers(const Complex& a) { return prim::iota(DType::I32, {1, a.dim(1), 1}); }

Complex row_at(const Complex& a, const Tensor& number) { return line_at(a, 0, number); }
Complex column_at(const Complex& a, const Tensor& number) { return line_at(a, 1, number); }

Complex diagonal_of(const Complex& a) {
  const Shape shape{std::min(a.dim(0), a.dim(1)), 1, a.dim(2)};
  return each_part(a, [&](const Tensor& part) { return prim::view(part, shape, {(a.dim(1) + 1) * a.dim(2), 0, 1}); });
}

Complex transposed(const Complex& a) {
  return each_part(a, [](const Tensor& part) { return transpose(part, 0, 1); });
}

Complex adjoint(const Complex& a) { return conjugate(transposed(a)); }

Complex corner(const Complex& a, Size rows, Size columns) {
  return each_part(a, [&](const Tensor& part) { return slice(slice(part, 0, 0, rows), 1, 0, columns); });
}

Complex upper_part(const Complex& a) { return zero_unless(row_numbers(a) <= column_numbers(a), a); }
Complex lower_part(const Complex& a) { return zero_unless(row_numbers(a) >= column_numbers(a), a); }

Complex identity_like(const Complex& like, Size rows, Size columns) {
  const Shape shape{rows, columns, like.dim(2)};
  const Complex ones{cast(equal(positions(DType::I32, shape, 0), positions(DType::I32, shape, 1)), like.dtype())};
  return like.imaginary ? with_imaginary(ones) : ones;
}

Tensor first_failure(const Tensor& fails) {
  const Tensor never = prim::constant(Scalar::highest(DType::I32));
  const Tensor first = reduce(Aggregate::Min, where(fails, row_numbers({fails}) + 1, never), {0, 1}, false);
  return where(equal(first, never), constant(first, 0), first);
}

MatrixValues for_each_step(Size count, bool reverse, const std::vector<Complex>& initial, const MatrixStep& step) {
  const auto matrix_of = [&](const Tensor& row) { return Shape{count, row.dim(-2), row.dim(-1)}; };
  if (count == 0 || initial[0].real.elements() == 0) {
    MatrixValues nothing{initial, step(initial, zeros(DType::I32, {})).rows};
    for (Complex& rows : nothing.rows)
      rows = each_part(rows, [&](const Tensor& row) { return zeros(row.dtype(), matrix_of(row)); });
    return nothing;
  }
  std::vector<Tensor> parts = parts_of(initial);
  std::ranges::transform(parts, parts.begin(), in_row_major_order);
  std::vector<Complex> rows;
  const auto trip = [&](const std::vector<Tensor>& states, const std::vector<Tensor>& numbers) {
    const MatrixValues next = step(with_parts(initial, states), numbers[0]);
    rows = next.rows;
    return LoopValues{parts_of(next.states), parts_of(rows)};
  };
  LoopValues last = loop(count, parts, {prim::iota(DType::I32, {count})}, reverse, trip);
  for (Tensor& stack : last.stacked) stack = reshape(stack, matrix_of(stack));
  return {with_parts(initial, last.carried), with_parts(rows, last.stacked)};
}

}  // namespace tenun::ops
