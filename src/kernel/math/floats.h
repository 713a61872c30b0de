#pragma once

// What the transcendental functions share. All of it takes F32 or F64, with any number of lanes.

#include <cstdint>
#include <initializer_list>

#include "kernel/builder.h"

namespace tenun::kernel::math {

inline bool is_single(Value x) { return x.dtype() == DType::F32; }
inline int fraction_bits(Value x) { return is_single(x) ? 23 : 52; }
inline int exponent_bias(Value x) { return is_single(x) ? 127 : 1023; }

/// A constant of the type of `like`, with one value for F32 and another for F64.
inline Value either(Value like, double single, double wide) { return literal(like, is_single(like) ? single : wide); }

inline Value fma(Value a, Value b, Value c) { return a.builder->fma(a, b, c); }
inline Value select(Value condition, Value a, Value b) { return a.builder->select(condition, a, b); }
inline Value abs(Value x) { return x.builder->compute(Op::Abs, {x}); }

/// The bits of a float as a signed integer, and back.
inline Value to_bits(Value x) { return x.builder->bitcast(x, is_single(x) ? DType::I32 : DType::I64); }
inline Value from_bits(Value bits) {
  return bits.builder->bitcast(bits, bits.dtype() == DType::I32 ? DType::F32 : DType::F64);
}

/// An integer constant of the type of `like`, which may be too long for `literal`.
inline Value pattern(Value like, int64_t bits) {
  return like.builder->constant(Scalar::from_integer(like.dtype(), bits));
}

/// The least of `x` and `limit`, or NaN.
inline Value at_most(Value x, Value limit) { return select(limit < x, limit, x); }

inline Value sign_bit(Value x) { return to_bits(x) & to_bits(literal(x, -0.0)); }
inline Value with_sign_of(Value x, Value magnitude) { return from_bits(to_bits(abs(magnitude)) | sign_bit(x)); }

/// The natural logarithm of 2 in two parts, the first so short that its product with any exponent is exact.
inline Value ln2_head(Value like) { return either(like, 0x1.62e4p-1, 0x1.62e42fefa38p-1); }
inline Value ln2_tail(Value like) { return either(like, 0x1.7f7d1cp-20, 0x1.ef35793c7673p-45); }

/// A whole number, as a float and as an integer of the same width.
struct Whole {
  Value number;
  Value integer;
};

/// Rounds `x * factor`, which is below 2^22 in size. Adding 1.5 * 2^fraction_bits leaves the integer in the low bits.
inline Whole round_product(Value x, double factor) {
  const Value shifter = either(x, 0x1.8p23, 0x1.8p52);
  const Value shifted = fma(x, literal(x, factor), shifter);
  return {shifted - shifter, to_bits(shifted) - to_bits(shifter)};
}

/// Horner's rule, with the constant term first. Each table of coefficients in this folder is a minimax fit by Remez's
/// exchange in 70 digits, weighted for the relative error of the function that it serves, and then rounded.
inline Value polynomial(Value x, std::initializer_list<double> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Value sum = literal(x, *coefficient);
  while (++coefficient != std::rend(coefficients)) sum = fma(sum, x, literal(x, *coefficient));
  return sum;
}

inline Value polynomial(Value x, std::initializer_list<double> single, std::initializer_list<double> wide) {
  return polynomial(x, is_single(x) ? single : wide);
}

}  // namespace tenun::kernel::math
