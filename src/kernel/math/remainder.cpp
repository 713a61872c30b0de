#include "kernel/math/remainder.h"

#include <cmath>

#include "kernel/math/floats.h"

namespace tenun::kernel::math {
namespace {

constexpr int kStepsInLoop = 4;

Value least(Value a, Value b) { return a.builder->raw(Op::Min, a, b); }
Value greatest(Value a, Value b) { return a.builder->raw(Op::Max, a, b); }

/// The size of a float is `significand` least subnormal numbers, doubled `doublings` times.
struct Parts {
  Value significand;
  Value doublings;
};

Parts split(Value size_bits, int fraction) {
  const Value one = literal(size_bits, 1);
  const Value doublings = greatest(size_bits >> fraction, one) - one;
  return {size_bits - (doublings << fraction), doublings};
}

/// The bits of the float with these parts, whose significand may be short. Subnormal numbers stay in integers, since
/// hardware may flush them.
Value join(Parts parts, Value like) {
  Builder& b = *like.builder;
  const auto [significand, doublings] = parts;
  const int fraction = fraction_bits(like);
  const Value whole = b.bitcast(b.cast(significand, like.dtype()), significand.dtype());
  const Value scale = literal(whole, exponent_bias(like) + fraction - 1);
  const Value is_normal = (whole >> fraction) + doublings > scale;
  const Value subnormal = b.raw(Op::Shl, significand, least(doublings, literal(whole, fraction)));
  return select(is_normal & (significand > literal(whole, 0)), whole + ((doublings - scale) << fraction), subnormal);
}

}  // namespace

Value remainder(Value x, Value y) {
  Builder& b = *x.builder;
  const int lanes = std::max(x.type.lanes, y.type.lanes);
  const DType word = is_single(x) ? DType::U32 : DType::U64;
  const auto size_bits = [&](Value value) { return b.splat(b.bitcast(to_bits(value) ^ sign_bit(value), word), lanes); };
  const Value infinity = size_bits(literal(x, HUGE_VAL));
  const Value zero = literal(infinity, 0);
  const Value is_defined = (size_bits(x) < infinity) & (size_bits(y) <= infinity) & (size_bits(y) > zero);
  const Value is_divided = is_defined & (size_bits(x) >= size_bits(y));

  // Long division, with as many bits in each step as the word has beside a significand.
  const Parts dividend = split(size_bits(x), fraction_bits(x));
  const Parts divisor = split(size_bits(y), fraction_bits(x));
  const Value modulus = greatest(divisor.significand, literal(zero, 1));
  const int step_bits = 8 * size_of(word) - fraction_bits(x) - 1;
  const Parts rest{b.variable(dividend.significand),
                   b.variable(select(is_divided, dividend.doublings - divisor.doublings, zero))};
  const auto step = [&] {
    const Value left = b.read(rest.doublings);
    const Value bits = least(left, literal(left, step_bits));
    b.write(rest.significand, b.raw(Op::Rem, b.raw(Op::Shl, b.read(rest.significand), bits), modulus));
    b.write(rest.doublings, left - bits);
  };
  step();
  const Value left = b.cast(b.read(rest.doublings), DType::U32);
  Value most = b.extract(left, 0);
  for (int lane = 1; lane < lanes; ++lane) most = greatest(most, b.extract(left, lane));
  const Value stride = literal(most, kStepsInLoop * step_bits);
  b.loop(
      b.cast(b.raw(Op::Div, most + stride - literal(most, 1), stride), b.index_type()),
      [&](Value /*round*/) {
        for (int count = 0; count < kStepsInLoop; ++count) step();
      },
      (2 * exponent_bias(x) + fraction_bits(x)) / (kStepsInLoop * step_bits) + 1);

  const Value size = join({b.read(rest.significand), divisor.doublings}, x);
  const Value result = b.bitcast(size | b.bitcast(sign_bit(x), word), x.dtype());
  return select(is_divided, result, select(is_defined, x, literal(x, NAN)));
}

Value remainder_by_fma(Value x, Value y) {
  Builder& b = *x.builder;
  const Value divisor = abs(y);
  const Value quotient = abs(x) / divisor;
  const Value is_plain = (quotient < either(x, 0x1p23, 0x1p52)) & (divisor < literal(x, HUGE_VAL));
  // The rounded quotient's whole part is right or one too large. Either leaves a difference that a float holds exactly.
  const Value difference = fma(-b.compute(Op::Trunc, {quotient}), divisor, abs(x));
  const Value size = select(difference < literal(x, 0), difference + divisor, difference);
  const Value result = b.variable(select(is_plain, with_sign_of(x, size), x));
  b.when(~combine_lanes(Op::And, is_plain),
         [&] { b.write(result, b.raw(Op::Rem, b.read(result), b.splat(y, quotient.type.lanes))); });
  return b.read(result);
}

}  // namespace tenun::kernel::math
