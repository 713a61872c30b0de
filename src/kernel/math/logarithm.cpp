#include "kernel/math/logarithm.h"

#include <cmath>
#include <numbers>

#include "kernel/math/exponential.h"
#include "kernel/math/floats.h"

namespace tenun::kernel::math {
namespace {

/// A positive number as `2^power * (1 + fraction)`, with the second factor between the roots of 1/2 and of 2.
struct Decomposed {
  Value power;
  Value fraction;
};

Decomposed decompose(Value x) {
  Builder& b = *x.builder;
  const Value subnormal = x < either(x, 0x1p-126, 0x1p-1022);
  const Value bits = to_bits(select(subnormal, x * literal(x, 0x1p64), x));
  const Value power = (bits - to_bits(literal(x, std::numbers::sqrt2 / 2))) >> fraction_bits(x);
  return {b.cast(b.cast(power, DType::I32), x.dtype()) - select(subnormal, literal(x, 64), literal(x, 0)),
          from_bits(bits - (power << fraction_bits(x))) - literal(x, 1)};
}

/// Replaces the logarithm of an `x` that is not both positive and finite.
Value with_edges(Value x, Value logarithm) {
  const Value zero = literal(x, 0);
  const Value not_positive = select(equal(x, zero), literal(x, -HUGE_VAL), literal(x, NAN));
  return select(x <= zero, not_positive, select(x < literal(x, HUGE_VAL), logarithm, x));
}

/// The logarithm of a positive and finite `x`, plus an optional small `correction`.
Value finite_log(Value x, Value correction = {}) {
  // With s = f / (2 + f), log(1 + f) = 2 atanh s = f - s (f - s^2 P(s^2)). P is fitted on [0, 0.02944].
  const auto [power, f] = decompose(x);
  const Value s = f / (f + literal(x, 2));
  const Value z = s * s;
  const Value series = polynomial(z, {0.666667759, 0.399775833, 0.298708081},
                                  {0.6666666666666734, 0.39999999999416536, 0.28571428742068045, 0.22222198599742157,
                                   0.18183563176732356, 0.1531407547082126, 0.14795736178909005});
  const Value tail = correction ? fma(power, ln2_tail(x), correction) : power * ln2_tail(x);
  return fma(power, ln2_head(x), fma(s, fma(z, series, -f), tail) + f);
}

/// A sum that is not rounded, and so has twice the precision.
struct Pair {
  Value head;
  Value tail;
};

/// `a` is zero or no smaller in size than `b`.
Pair exact_sum(Value a, Value b) {
  const Value head = a + b;
  return {head, b - (head - a)};
}

Pair exact_product(Value a, Value b) {
  const Value head = a * b;
  if (a.builder->target().has_fma) return {head, fma(a, b, -head)};
  // Dekker's product, on halves that are split off by a mask so that nothing overflows.
  const auto split = [](Value x) {
    const Value upper = from_bits(to_bits(x) & pattern(to_bits(x), -(int64_t{1} << (is_single(x) ? 12 : 27))));
    return Pair{upper, x - upper};
  };
  const Pair x = split(a);
  const Pair y = split(b);
  return {head, fma(x.tail, y.tail, fma(x.tail, y.head, fma(x.head, y.tail, fma(x.head, y.head, -head))))};
}

Pair product(const Pair& a, const Pair& b) {
  const Pair heads = exact_product(a.head, b.head);
  return {heads.head, fma(a.head, b.tail, fma(a.tail, b.head, heads.tail))};
}

/// The logarithm of a positive and finite number to some 11 more bits, since a power multiplies its error by up to 745.
Pair precise_log(Value x) {
  const auto [power, f] = decompose(x);
  const Pair divisor = exact_sum(literal(x, 2), f);
  const Value s = f / divisor.head;
  const Pair back = exact_product(s, divisor.head);
  const Value s_tail = ((f - back.head) - back.tail - s * divisor.tail) / divisor.head;

  // 2 atanh s = 2 s + s^3 (2/3 + s^2 P(s^2)). P is fitted on [0, 0.02944].
  const Pair square = exact_product(s, s);
  const Value z = square.head;
  const Value series =
      polynomial(z, {0.40000000000002256, 0.28571428570099555, 0.22222222519929255, 0.18181784366519987,
                     0.15386757357295594, 0.1325681721493792, 0.1319633283195521});
  const Pair factor = exact_sum(either(x, 0x1.555554p-1, 0x1.5555555555555p-1),
                                fma(z, series, either(x, 0x1.555556p-25, 0x1.5555555555555p-55)));
  const Pair cubic = product(product(square, {s, literal(x, 0)}), factor);
  const Pair near = exact_sum(s + s, cubic.head);
  const Pair whole = exact_sum(power * ln2_head(x), near.head);
  // The tail of s enters through the derivative, 2 / (1 - s^2).
  const Value tails = fma(s_tail, polynomial(z, {2, 2, 2}), cubic.tail + near.tail + whole.tail);
  return exact_sum(whole.head, fma(power, ln2_tail(x), tails));
}

/// x^y for an x that is not negative, but for the cases that are 1 by definition.
Value unsigned_pow(Value x, Value y) {
  const Pair logarithm = precise_log(x);
  const Value zero = literal(x, 0);
  const Pair exponent = product({with_edges(x, logarithm.head), logarithm.tail}, {y, zero});
  return exp(exponent.head, select(abs(exponent.head) < literal(x, 1000), exponent.tail, zero));
}

}  // namespace

Value log(Value x) { return with_edges(x, finite_log(x)); }

Value log1p(Value x) {
  // What the sum loses to rounding comes back through the derivative.
  const Value sum = x + literal(x, 1);
  const Value lost = x - (sum - literal(x, 1));
  return select(equal(x, literal(x, 0)), x, with_edges(sum, finite_log(sum, lost / sum)));
}

Value pow(Value x, Value y) {
  // A base such as that of exp2 has none of the special cases.
  const std::optional<Scalar> base = x.builder->as_constant(x);
  if (base && base->to_double() > 1 && std::isfinite(base->to_double())) return unsigned_pow(x, y);
  const auto is_whole = [](Value value) { return equal(value.builder->compute(Op::Trunc, {value}), value); };
  const Value zero = literal(x, 0);
  const Value one = literal(x, 1);
  const Value infinity = literal(x, HUGE_VAL);
  const Value magnitude = unsigned_pow(abs(x), y);
  const Value odd = is_whole(y) & ~is_whole(y * literal(y, 0.5));
  const Value no_real_root = (x < zero) & (x > -infinity) & ~is_whole(y);
  const Value is_one = equal(y, zero) | equal(x, one) | (equal(x, -one) & equal(abs(y), infinity));
  return select(is_one, one, select(no_real_root, literal(x, NAN), select(odd, with_sign_of(x, magnitude), magnitude)));
}

}  // namespace tenun::kernel::math
