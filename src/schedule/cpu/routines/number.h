#pragma once

#include "kernel/builder.h"

namespace tenun::cpu {

/// A real or complex value of a kernel. The operands of its arithmetic are of one kind, but for a real divisor.
struct Number {
  kernel::Value real;
  kernel::Value imaginary = {};
};

Number each_part(const Number& z, const auto& function) {
  return {function(z.real), z.imaginary ? function(z.imaginary) : kernel::Value()};
}

Number each_part(const Number& a, const Number& b, const auto& function) {
  return {function(a.real, b.real), a.imaginary ? function(a.imaginary, b.imaginary) : kernel::Value()};
}

/// A real value as a number of the kind of `like`.
Number number_like(const Number& like, kernel::Value real);
/// An absent mask is true.
kernel::Value where(kernel::Value mask, kernel::Value a, kernel::Value b);
Number where(kernel::Value mask, const Number& a, const Number& b);
Number conjugate(const Number& z);
kernel::Value is_nonzero(const Number& z);
/// The sum of the parts' magnitudes.
kernel::Value one_norm(const Number& z);

/// A variable for each part.
Number make_variable(const Number& initial);
Number read(const Number& variable);
void write(const Number& variable, const Number& value);

Number operator-(const Number& z);
Number operator-(const Number& a, const Number& b);
Number operator*(const Number& a, const Number& b);
Number operator/(const Number& a, const Number& b);
/// `a * b + c`
Number multiply_add(const Number& a, const Number& b, const Number& c);

}  // namespace tenun::cpu
