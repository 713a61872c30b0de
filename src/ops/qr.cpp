// Each step reflects one column onto its diagonal element, and applies that reflection to the columns to its right. The
// signs are LAPACK's: the diagonal comes out real, and opposite to what it was, so that nothing cancels.

#include "ops/qr.h"

#include <algorithm>

#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/trigonometry.h"

namespace tenun::ops {
namespace {

Complex number_like(const Complex& z, double x) { return {constant(z.real, x)}; }

/// The length of a column, scaled so that its square stays in range.
Tensor length_of(const Complex& column) {
  const Tensor largest = reduce(Aggregate::Max, abs(column), {0}, true);
  const Tensor unit = where(is_nonzero(largest), largest, constant(largest, 1));
  return sqrt(sum(squared_magnitude(column / Complex{unit}), {0}, true)) * unit;
}

/// Applies the reflection whose v has the elements of `column` below the row `number`.
Complex reflected(const Complex& c, const Complex& column, const Complex& scale, const Tensor& number) {
  const Tensor row = row_numbers(c);
  const Complex v = where(row > number, column, number_like(c, 1));
  const Complex terms = where(row >= number, conjugate(v) * c, number_like(c, 0));
  const Complex shares = scale * each_part(terms, [](const Tensor& part) { return sum(part, {0}, true); });
  return where((row >= number) & is_nonzero(scale), c - v * shares, c);
}

}  // namespace

Complex Qr::multiply(const Complex& c, bool by_adjoint) const {
  const auto reflect = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex scale = row_at(scales, number);
    return MatrixValues{
        {reflected(states[0], column_at(factors, number), by_adjoint ? conjugate(scale) : scale, number)}};
  };
  return for_each_step(scales.dim(0), !by_adjoint, {c}, reflect).states[0];
}

Qr qr_factor(const Complex& a) {
  const Tensor row = row_numbers(a);
  const Tensor column = column_numbers(a);
  const auto eliminate = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex& rest = states[0];
    const Complex line = column_at(rest, number);
    const Complex head = row_at(line, number);
    const Tensor tail_length = length_of(where(row > number, line, number_like(a, 0)));
    const Complex diagonal{-copy_sign(hypot(abs(head), tail_length), head.real)};
    const Tensor is_done = is_equal_to(tail_length, 0) & equal(head, Complex{head.real});
    const Complex scale = where(is_done, number_like(a, 0), (diagonal - head) / diagonal);
    const Complex stored =
        where(is_done | (row < number), line, where(row > number, line / (head - diagonal), diagonal));
    const Complex right = reflected(rest, stored, conjugate(scale), number);
    return MatrixValues{{where(column > number, right, where(equal(column, number), stored, rest))}, {scale}};
  };
  const auto [last, rows] = for_each_step(std::min(a.dim(0), a.dim(1)), false, {a}, eliminate);
  return {last[0], rows[0]};
}

}  // namespace tenun::ops
