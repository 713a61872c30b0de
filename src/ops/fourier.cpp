#include "ops/fourier.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "fourier";
constexpr double kTurn = 2 * std::numbers::pi;
/// A longer transform is split in two where it can be.
constexpr int64_t kLongestWhole = 512;
constexpr int64_t kLargestPrime = 8192;

/// `exp(direction * 2 pi i * row * column / length)`.
Complex roots_of_unity(DType dtype, const Shape& shape, int64_t length, double direction) {
  const Tensor row = positions(DType::I64, shape, 0);
  const Tensor steps =
      binary(Op::Rem, row * positions(DType::I64, shape, 1), constant(row, static_cast<double>(length)));
  const Tensor angle = cast(steps, dtype) * (direction * kTurn / static_cast<double>(length));
  return {prim::unary(Op::Cos, angle), prim::unary(Op::Sin, angle)};
}

Complex multiply(const Complex& a, const Complex& b, const auto& product) {
  Complex partial{product(a.real, b.real), product(a.real, b.imaginary)};
  if (!a.imaginary) return partial;
  const Tensor real = partial.real - product(a.imaginary, b.imaginary);
  return {real, partial.imaginary + product(a.imaginary, b.real)};
}

Complex each_part(const Complex& x, const auto& change) {
  return {change(x.real), x.imaginary ? change(x.imaginary) : Tensor()};
}

Complex transform(const Complex& x, double direction) {
  const DType dtype = x.real.dtype();
  const int64_t length = x.real.dim(-1);
  // The largest small factor, or else the least one.
  int64_t rows = std::min(kLongestWhole, length);
  while (length % rows != 0) --rows;
  for (int64_t factor = kLongestWhole + 1; rows == 1 && factor <= kLargestPrime; ++factor) {
    if (length % factor == 0) rows = factor;
  }
  if (rows == length) {
    return multiply(x, roots_of_unity(dtype, {length, length}, length, direction),
                    [](const Tensor& a, const Tensor& b) { return matmul(kName, a, b); });
  }
  if (rows == 1) throw UsageError("{}: the length has a prime factor above {}", kName, kLargestPrime);

  // Cooley and Tukey's step: transform the columns of a matrix, turn each element, and transform the rows.
  Shape matrix = x.real.shape();
  matrix.back() = rows;
  matrix.push_back(length / rows);
  const auto flipped = [](const Tensor& part) { return transpose(part, -2, -1); };
  const Complex columns =
      transform(each_part(x, [&](const Tensor& part) { return flipped(reshape(part, matrix)); }), direction);
  const Complex turned =
      multiply(each_part(columns, flipped), roots_of_unity(dtype, {rows, length / rows}, length, direction),
               [](const Tensor& a, const Tensor& b) { return a * b; });
  return each_part(transform(turned, direction),
                   [&](const Tensor& part) { return reshape(flipped(part), x.real.shape()); });
}

}  // namespace

Complex fourier(const Complex& x, bool inverse) {
  expect_float(kName, "input", x.real);
  if (x.real.rank() == 0 || x.real.dim(-1) == 0) throw UsageError("{}: {} has nothing to transform", kName, x.real);
  Complex result = transform(x, inverse ? 1 : -1);
  if (!inverse) return result;
  return each_part(result, [](const Tensor& part) { return part / static_cast<double>(part.dim(-1)); });
}

Tensor cosine_window(DType dtype, int64_t count, int64_t period, std::span<const double> coefficients) {
  const Tensor position = cast(prim::iota(DType::I64, {count}), dtype == DType::F64 ? dtype : DType::F32);
  Tensor total = zeros(position.dtype(), {count});
  for (double order = 0; const double coefficient : coefficients) {
    total = total + prim::unary(Op::Cos, position * (kTurn * order++ / static_cast<double>(period))) * coefficient;
  }
  return cast(total, dtype);
}

}  // namespace tenun::ops
