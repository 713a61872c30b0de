#include "kernel/math/exponential.h"

#include <cmath>
#include <numbers>

#include "kernel/math/floats.h"

namespace tenun::kernel::math {
namespace {

/// An argument as `power * ln 2 + rest`, with the rest at most half of ln 2 in size.
struct Reduced {
  Value power;
  Value rest;
};

Reduced reduce(Value x) {
  const Whole n = round_product(x, std::numbers::log2e);
  return {n.integer, fma(n.number, -ln2_tail(x), fma(n.number, -ln2_head(x), x))};
}

/// (e^r - 1 - r) / r^2, fitted on [-0.3467, 0.3467].
Value curvature(Value r) {
  return polynomial(r, {0.49999997, 0.166665435, 0.0416672006, 0.00836653635, 0.00138825353},
                    {0.5, 0.16666666666666677, 0.04166666666666651, 0.008333333333321672, 0.0013888888888962281,
                     0.00019841269886026076, 2.480158717289021e-05, 2.7557244304834475e-06, 2.7557402220671776e-07,
                     2.5109005786397913e-08, 2.0875492754344556e-09});
}

/// 2^power in the type of `like`, of which it must be a normal number.
Value two_to(Value power, Value like) {
  return from_bits((power + literal(power, exponent_bias(like))) << fraction_bits(like));
}

/// (e^x - 1) * 2^scale, for an x at which 2^scale * e^x is a normal number.
Value scaled_expm1(Value x, int scale = 0) {
  const auto [power, r] = reduce(x);
  const Value factor = two_to(power + literal(power, scale), x);
  return fma(factor, fma(r * r, curvature(r), r), factor - literal(x, std::ldexp(1, scale)));
}

}  // namespace

Value exp(Value x, Value tail) {
  // What rounds to zero is replaced at both ends, since arithmetic that underflows is slow on many processors.
  const Value zero = literal(x, 0);
  const Value one = literal(x, 1);
  const Value vanishes = x < either(x, -104, -746);
  auto [power, r] = reduce(select(vanishes, zero, at_most(x, either(x, 89, 710))));
  if (tail) r = r + tail;
  const Value significand = fma(fma(curvature(r), r, one), r, one);
  // Two factors reach the subnormal numbers and infinity, with one rounding.
  const Value half = power >> 1;
  return select(vanishes, zero, significand * two_to(half, x) * two_to(power - half, x));
}

Value expm1(Value x) {
  const Value floor = literal(x, -40);
  const Value half = scaled_expm1(select(x < floor, floor, at_most(x, either(x, 89, 710))), -1);
  return select(abs(x) < literal(x, 0x1p-60), x, half + half);
}

Value tanh(Value x) {
  const Value size = at_most(abs(x), literal(x, 20));
  const Value grown = scaled_expm1(size + size);
  return with_sign_of(x, grown / (grown + literal(x, 2)));
}

Value erf(Value x) {
  // erf x = -expm1(log erfc x), whose inner function is so smooth that one polynomial serves up to where erf rounds
  // to 1. This one is 1 + (log erfc x) / x, fitted on [0, 4] for F32 and on [0, 6] for F64.
  const Value size = at_most(abs(x), either(x, 4, 6));
  const Value slope =
      polynomial(size,
                 {-0.128379181, -0.636618614, -0.102787599, 0.019198209, 6.23743326e-05, -0.00155613583, 0.00056600041,
                  -9.74328868e-05, 6.86195472e-06},
                 {-0.12837916709551256,    -0.6366197723675874,    -0.10277260330154867,    0.019128446999047474,
                  0.00020919477420091234,  -0.0016962070212796848, 0.0005901289298081309,   -2.5891218879628862e-05,
                  -6.445736411652291e-05,  2.9652930461220818e-05, -3.2943306634755674e-06, -2.9755209867529545e-06,
                  1.87972606543623e-06,    -4.449291059846532e-07, -6.877257644001732e-08,  1.0713024903950324e-07,
                  -5.1668289851970785e-08, 1.6402282064847278e-08, -3.828059147090064e-09,  6.744085875046499e-10,
                  -8.924130358607824e-11,  8.629577735414213e-12,  -5.766666028940196e-13,  2.3816985017281042e-14,
                  -4.581268539114398e-16});
  return with_sign_of(x, scaled_expm1(fma(size, slope, -size)));
}

}  // namespace tenun::kernel::math
