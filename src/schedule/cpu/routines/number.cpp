#include "schedule/cpu/routines/number.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

Value magnitude_of(Value x) { return x.builder->compute(Op::Abs, {x}); }
Value fma(Value a, Value b, Value c) { return a.builder->fma(a, b, c); }

}  // namespace

Number number_like(const Number& like, Value real) { return {real, like.imaginary ? literal(real, 0) : Value()}; }

Value where(Value mask, Value a, Value b) { return mask ? a.builder->select(mask, a, b) : a; }

Number where(Value mask, const Number& a, const Number& b) {
  return each_part(a, b, [&](Value x, Value y) { return where(mask, x, y); });
}

Number conjugate(const Number& z) { return {z.real, z.imaginary ? -z.imaginary : Value()}; }

Value is_nonzero(const Number& z) { return unequal(one_norm(z), literal(z.real, 0)); }

Value one_norm(const Number& z) {
  return z.imaginary ? magnitude_of(z.real) + magnitude_of(z.imaginary) : magnitude_of(z.real);
}

Number make_variable(const Number& initial) {
  return each_part(initial, [](Value part) { return part.builder->variable(part); });
}

Number read(const Number& variable) {
  return each_part(variable, [](Value part) { return part.builder->read(part); });
}

void write(const Number& variable, const Number& value) {
  variable.real.builder->write(variable.real, value.real);
  if (variable.imaginary) variable.real.builder->write(variable.imaginary, value.imaginary);
}

Number operator-(const Number& z) {
  return each_part(z, [](Value part) { return -part; });
}

Number operator-(const Number& a, const Number& b) {
  return each_part(a, b, [](Value x, Value y) { return x - y; });
}

Number operator*(const Number& a, const Number& b) {
  if (!a.imaginary) return {a.real * b.real};
  return {fma(a.real, b.real, -a.imaginary * b.imaginary), fma(a.real, b.imaginary, a.imaginary * b.real)};
}

// Smith's method: both sides are divided by the divisor's larger part, so nothing is squared.
Number operator/(const Number& a, const Number& b) {
  if (!b.imaginary) return each_part(a, [&](Value part) { return part / b.real; });
  const Value is_steep = magnitude_of(b.real) < magnitude_of(b.imaginary);
  const Value ratio = where(is_steep, b.real, b.imaginary) / where(is_steep, b.imaginary, b.real);
  const Value one = literal(ratio, 1);
  const Number turn{where(is_steep, ratio, one), -where(is_steep, one, ratio)};
  return a * turn / Number{(b * turn).real};
}

Number multiply_add(const Number& a, const Number& b, const Number& c) {
  if (!a.imaginary) return {fma(a.real, b.real, c.real)};
  return {fma(a.real, b.real, fma(-a.imaginary, b.imaginary, c.real)),
          fma(a.real, b.imaginary, fma(a.imaginary, b.real, c.imaginary))};
}

}  // namespace tenun::cpu
