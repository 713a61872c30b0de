#include "ops/complex.h"

#include <algorithm>
#include <limits>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/trigonometry.h"

namespace tenun::ops {
namespace {

/// As the `pad` primitive, with ones.
Complex pad_with_ones(const Complex& z, const Shape& shape, const Sizes& before) {
  Complex padded{prim::pad(z.real, shape, before, Scalar::from_double(z.dtype(), 1))};
  if (z.imaginary) padded.imaginary = prim::pad(z.imaginary, shape, before, {z.dtype(), 0});
  return padded;
}

Tensor larger_part(const Complex& z) { return maximum(abs(z.real), abs(z.imaginary)); }

}  // namespace

Complex with_imaginary(const Complex& z) { return z.imaginary ? z : Complex{z.real, zeros(z.dtype(), z.shape())}; }

Tensor stack_parts(const Complex& z) {
  if (!z.imaginary) return unsqueeze(z.real, 0);
  return concatenate({unsqueeze(z.real, 0), unsqueeze(z.imaginary, 0)}, 0);
}

Complex unstack_parts(const Tensor& parts) {
  return {select(parts, 0, 0), parts.dim(0) == 2 ? select(parts, 0, 1) : Tensor()};
}

Tensor interleave(const Complex& z) {
  std::vector<int> order = row_major(z.shape().size() + 1);
  std::ranges::rotate(order, order.begin() + 1);
  return permute(stack_parts(z), order);
}

Complex deinterleave(const Tensor& pairs) {
  return {select(pairs, -1, 0), pairs.dim(-1) == 2 ? select(pairs, -1, 1) : Tensor()};
}

Complex cast(const Complex& z, DType dtype) {
  return each_part(z, [&](const Tensor& part) { return cast(part, dtype); });
}

Complex where(const Tensor& condition, const Complex& a, const Complex& b) {
  return each_part(a, b, [&](const Tensor& x, const Tensor& y) { return where(condition, x, y); });
}

Complex conjugate(const Complex& z) { return {z.real, z.imaginary ? -z.imaginary : Tensor()}; }

Complex operator-(const Complex& z) {
  return each_part(z, [](const Tensor& part) { return -part; });
}

Complex operator+(const Complex& a, const Complex& b) {
  return each_part(a, b, [](const Tensor& x, const Tensor& y) { return x + y; });
}

Complex operator-(const Complex& a, const Complex& b) {
  return each_part(a, b, [](const Tensor& x, const Tensor& y) { return x - y; });
}

Complex operator*(const Complex& a, const Complex& b) {
  return bilinear(a, b, [](const Tensor& x, const Tensor& y) { return x * y; });
}

// Smith's method: both sides are divided by the divisor's larger part, so nothing is squared. The sums that remain are
// of two terms, and halving both sides keeps those in range.
Complex operator/(const Complex& a, const Complex& b) {
  if (!b.imaginary) return each_part(a, [&](const Tensor& part) { return part / b.real; });
  const double greatest =
      b.dtype() == DType::F64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const Complex whole = with_imaginary(a);
  const Tensor is_huge = maximum(larger_part(whole), larger_part(b)) > constant(b.real, greatest / 2);
  const Tensor is_tiny = larger_part(b) < constant(b.real, 1);
  const Complex scale{where(is_huge & ~is_tiny, constant(b.real, 0.5), constant(b.real, 1))};

  // A turn by a right angle makes the divisor's real part the larger one.
  const Tensor is_steep = abs(b.real) < abs(b.imaginary);
  const auto prepared = [&](const Complex& z) { return where(is_steep, Complex{z.imaginary, -z.real}, z) * scale; };
  const auto [x, y] = prepared(whole);
  const auto [larger, smaller] = prepared(b);
  const Tensor is_zero = is_equal_to(larger, 0) & is_equal_to(smaller, 0);
  const Tensor ratio = smaller / larger;
  const Tensor length = where(is_zero, constant(ratio, 0), larger + smaller * ratio);
  return where(is_zero, whole, Complex{x + y * ratio, y - x * ratio}) / Complex{length};
}

Complex reciprocal(const Complex& z) { return Complex{constant(z.real, 1)} / z; }

Tensor equal(const Complex& a, const Complex& b) {
  const auto [real, imaginary] = each_part(a, b, [](const Tensor& x, const Tensor& y) { return equal(x, y); });
  return imaginary ? real & imaginary : real;
}

Tensor is_nonzero(const Complex& z) {
  return z.imaginary ? is_nonzero(z.real) | is_nonzero(z.imaginary) : is_nonzero(z.real);
}

Tensor abs(const Complex& z) { return z.imaginary ? hypot(z.real, z.imaginary) : abs(z.real); }

Tensor squared_magnitude(const Complex& z) {
  return z.imaginary ? z.real * z.real + z.imaginary * z.imaginary : z.real * z.real;
}

// No primitive aggregates pairs, so each step multiplies one half of the elements by the other.
Complex product(Complex z, int dim) {
  while (z.dim(dim) != 1) {
    const Size half = std::max<Size>(ceil_div(z.dim(dim), 2), 1);
    Shape shape = z.shape();
    shape[dim] = 2 * half;
    const Complex even = pad_with_ones(z, shape, Sizes(shape.size()));
    const auto half_from = [&](Size start) {
      return each_part(even, [&](const Tensor& part) { return slice(part, dim, start, half); });
    };
    z = half_from(0) * half_from(half);
  }
  return z;
}

// Each element doubles its reach in each step.
Complex running_product(Complex z, int dim) {
  Sizes before(z.shape().size());
  for (before[dim] = 1; before[dim] < z.dim(dim); before[dim] *= 2) z = pad_with_ones(z, z.shape(), before) * z;
  return z;
}

}  // namespace tenun::ops
