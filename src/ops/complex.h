#pragma once

#include "ops/arithmetic.h"

/// Complex numbers as pairs of real values, in the notation of arithmetic.h. No graph holds a complex type.
namespace tenun::ops {

/// Two values of one type and shape. Without an imaginary part it is a real number, and arithmetic on it is real, so
/// one algorithm serves both kinds.
struct Complex {
  Tensor real;
  Tensor imaginary = {};

  DType dtype() const { return real.dtype(); }
  const Shape& shape() const { return real.shape(); }
  Size dim(int dim) const { return real.dim(dim); }
};

/// `z` with an imaginary part, which is zero if it had none.
Complex with_imaginary(const Complex& z);

/// Applies a function that is linear over the reals, such as a movement or a sum.
Complex each_part(const Complex& z, const auto& linear) {
  return {linear(z.real), z.imaginary ? linear(z.imaginary) : Tensor()};
}

Complex each_part(const Complex& a, const Complex& b, const auto& linear) {
  if (!a.imaginary && !b.imaginary) return {linear(a.real, b.real)};
  return {linear(a.real, b.real), linear(with_imaginary(a).imaginary, with_imaginary(b).imaginary)};
}

/// The complex form of a `product` that is linear in each of its two arguments, such as a matmul.
Complex bilinear(const Complex& a, const Complex& b, const auto& product) {
  if (!a.imaginary) return each_part(b, [&](const Tensor& part) { return product(a.real, part); });
  Complex partial = each_part(a, [&](const Tensor& part) { return product(part, b.real); });
  if (!b.imaginary) return partial;
  return {partial.real - product(a.imaginary, b.imaginary), partial.imaginary + product(a.real, b.imaginary)};
}

/// The parts along a new first dimension, which has size 1 for a real number.
Tensor stack_parts(const Complex& z);
Complex unstack_parts(const Tensor& parts);
/// The parts along a new last dimension, as frameworks index them. In memory each part still lies together.
Tensor interleave(const Complex& z);
Complex deinterleave(const Tensor& pairs);

Complex cast(const Complex& z, DType dtype);
Complex where(const Tensor& condition, const Complex& a, const Complex& b);
Complex conjugate(const Complex& z);

Complex operator-(const Complex& z);
Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
/// By the schoolbook formula, so an infinite factor can give NaN.
Complex operator*(const Complex& a, const Complex& b);
/// Overflows or underflows only where the quotient does.
Complex operator/(const Complex& a, const Complex& b);
Complex reciprocal(const Complex& z);

Tensor equal(const Complex& a, const Complex& b);
Tensor is_nonzero(const Complex& z);
/// Overflows only where the magnitude does.
Tensor abs(const Complex& z);
Tensor squared_magnitude(const Complex& z);

/// The product of the elements along `dim`, which stays with size 1, and that of the elements up to each.
Complex product(Complex z, int dim);
Complex running_product(Complex z, int dim);

}  // namespace tenun::ops
