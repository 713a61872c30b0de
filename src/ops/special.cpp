#include "ops/special.h"

#include <cmath>
#include <numbers>
#include <span>

#include "ops/approximation.h"
#include "ops/loop.h"
#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

using std::numbers::pi;

/// The even Bernoulli numbers from the second on. With these, asymptotic series are exact from kFar on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
constexpr int kFar = 10;

Tensor is_whole(const Tensor& x) { return equal(x, round_with(Op::Round, x)); }
Tensor erf(const Tensor& x) { return prim::unary(Op::Erf, x); }

/// `exp(sign * x * x)`. The square is split, as the exponential would magnify its rounding.
Tensor gaussian(const Tensor& x, double sign) {
  const Tensor size = minimum(abs(x), constant(x, 30));
  const Tensor head = round_with(Op::Trunc, size * 64) / 64;
  return exp(head * head * sign) * exp((size - head) * (size + head) * sign);
}

/// For arguments from about a half on: the trapezoidal rule on erfcx's integral, less the residue of its pole.
Tensor far_erfcx(const Tensor& x) {
  const double step = is_double(x) ? 0.5 : 0.75;
  const Tensor inverse_square = 1.0 / (x * x);
  Tensor total = constant(x, 0);
  for (int node = is_double(x) ? 12 : 6; node > 0; --node) {
    const double square = node * step * node * step;
    total = total + 2 * std::exp(-square) / (inverse_square * square + 1);
  }
  const Tensor residue = exp(x * x) * 2 / prim::unary(Op::Expm1, x * (2 * pi / step));
  return (total + 1) * (step / pi) / x - where(is_below(x, pi / step), residue, constant(x, 0));
}

/// From the constant term up.
Tensor polynomial(const Tensor& x, std::span<const double> coefficients) {
  Tensor total = constant(x, coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;) total = total * x + coefficients[power];
  return total;
}

/// The `x` with `erf(x) = y` and `erfc(x) = rest`, for 0 to 1. As in Giles's method, it is a smooth function of
/// `depth = -log(1 - y * y)`. Two minimax polynomials give float32's precision, and each step of Newton's method
/// doubles the digits. In the tail, that works on the logarithm of erfc.
Tensor inverse_erf(const Tensor& y, const Tensor& rest) {
  // For `x / y` in the depth, up to 5. Beyond, for `x / sqrt(depth)` in `1 / sqrt(depth)`.
  constexpr std::array kShallow = {0.88622692,     0.232013818,    0.0115486545,    -0.00233429755, -0.000127480036,
                                   4.45641774e-05, 3.98362448e-06, -1.97654411e-06, 2.21039991e-07, -8.79146525e-09};
  constexpr std::array kDeep = {1.00045659, -0.0334547829, -1.1207892,  3.89560938,
                                -8.690822,  14.5075522,    -14.5863371, 6.15338431};
  const Tensor depth = -log(rest * (y + 1));
  const Tensor root = sqrt(depth);
  Tensor x = where(is_below(depth, 5), y * polynomial(depth, kShallow), root * polynomial(1.0 / root, kDeep));
  if (!is_double(y)) return x;
  const Tensor is_central = is_below(y, 0.5);
  const Tensor log_rest = log(rest);
  for (int steps = 2; steps > 0; --steps) {
    const Tensor scaled = far_erfcx(x);
    const Tensor step = where(is_central, (y - erf(x)) * exp(x * x), (log(scaled) - x * x - log_rest) * scaled);
    x = x + step * (std::sqrt(pi) / 2);
  }
  return where(is_equal_to(rest, 0), constant(y, INFINITY), x);
}

/// Riemann's zeta function less one, by a sum and Euler and Maclaurin's estimate of its tail.
double zeta_excess(int power) {
  constexpr int kTerms = 1000;
  double total = std::pow(kTerms, -power) * (kTerms / (power - 1.0) + 0.5 + power / (12.0 * kTerms));
  for (int base = kTerms - 1; base > 1; --base) total += std::pow(base, -power);
  return total;
}

/// `lgamma(2 + offset)` for offsets of at most a half, by Taylor's series.
Tensor lgamma_near_two(const Tensor& offset) {
  constexpr int kTerms = 27;
  static const auto kCoefficients = [] {
    std::array<double, kTerms + 1> coefficients{0, 1 - std::numbers::egamma};
    for (int power = 2; power <= kTerms; ++power)
      coefficients[power] = std::pow(-1, power) * zeta_excess(power) / power;
    return coefficients;
  }();
  Tensor total = constant(offset, 0);
  for (int power = is_double(offset) ? kTerms : 12; power > 0; --power) total = (total + kCoefficients[power]) * offset;
  return total;
}

/// The part with Bernoulli numbers of Stirling's series, or of its `derivative`th derivative, over `z ^ -derivative`.
Tensor stirling_tail(const Tensor& z, int derivative) {
  const Tensor inverse_square = 1.0 / (z * z);
  Tensor total = constant(z, 0);
  for (int term = std::ssize(kBernoulli); term > 0; --term) {
    const double factor = std::tgamma(2 * term + derivative - 1) / std::tgamma(2 * term + 1);
    total = total * inverse_square + kBernoulli[term - 1] * factor;
  }
  return total / z;
}

Tensor lgamma_of_positive(const Tensor& z) {
  const Tensor whole = round_with(Op::Round, z);
  const Tensor offset = z - whole;
  Tensor factors = where(is_below(whole, 1), z * (z + 1), where(is_below(whole, 2), z, constant(z, 1)));
  for (int factor = 2; factor < kFar; ++factor) {
    factors = where(whole > constant(z, factor), factors * (offset + factor), factors);
  }
  const Tensor shift = log(factors);
  const Tensor near = lgamma_near_two(offset) + where(is_below(whole, 2), -shift, shift);
  const Tensor far = (z - 0.5) * (log(z) - 1) + (std::log(2 * pi) - 1) / 2 + stirling_tail(z, 0);
  return where(is_below(z, kFar), near, far);
}

Tensor whole_power(const Tensor& x, int exponent) {
  if (exponent <= 1) return exponent == 0 ? constant(x, 1) : x;
  const Tensor half = whole_power(x * x, exponent / 2);
  return exponent % 2 == 0 ? half : half * x;
}

/// The asymptotic series further out, and the recurrence back from there.
Tensor polygamma_of_positive(int order, const Tensor& x) {
  const int shift = kFar + order;
  const Tensor z = x + shift;
  const Tensor power = whole_power(1.0 / z, order);
  const double factorial = std::tgamma(order + 1);
  Tensor total = (stirling_tail(z, order + 1) + factorial / 2) * power / z;
  for (int step = shift; step-- > 0;) total = total + whole_power(1.0 / (x + step), order + 1) * factorial;
  total = order == 0 ? total - log(z) : total + power * std::tgamma(order);
  return order % 2 == 0 ? -total : total;
}

/// The `order`th derivative of `pi * cot(pi * x)`, which is a polynomial in the cotangent.
Tensor cotangent_derivative(int order, const Tensor& angle) {
  std::vector<double> coefficients{0, pi};
  for (int taken = 0; taken < order; ++taken) {
    std::vector<double> next(coefficients.size() + 1);
    for (int power = 1; power < std::ssize(coefficients); ++power) {
      for (const int to : {power - 1, power + 1}) next[to] -= pi * power * coefficients[power];
    }
    coefficients = std::move(next);
  }
  // The rounding of a quarter turn would swamp the higher derivatives where they vanish.
  const Tensor is_steep = is_below(abs(angle), pi / 4);
  const Tensor tangent = tan(where(is_steep, angle, copy_sign(constant(angle, pi / 2), angle) - angle));
  const Tensor cotangent = where(is_steep, 1.0 / tangent, tangent);
  return polynomial(cotangent, coefficients);
}

/// `pi` times the distance from the nearest whole number.
Tensor reduced_angle(const Tensor& x) { return (x - round_with(Op::Round, x)) * pi; }

/// The first terms, and Euler and Maclaurin's estimate of the others.
Tensor zeta_of_positive(const Tensor& power, const Tensor& start) {
  const int direct = is_double(start) ? kFar : kFar / 2;
  const auto term_at = [&](const Tensor& base) { return binary(Op::Pow, base, -power); };
  const Tensor z = start + direct;
  const Tensor inverse = 1.0 / z;
  Tensor corrections = constant(z, 0);
  for (int term = is_double(start) ? std::ssize(kBernoulli) : 4; term > 0; --term) {
    const Tensor rise = (power + (2 * term - 1)) * inverse * ((power + 2 * term) * inverse);
    corrections = corrections * rise + kBernoulli[term - 1] / std::tgamma(2 * term + 1);
  }
  // In this order, the tail underflows no sooner than it has to.
  const Tensor integral = binary(Op::Pow, z, 1.0 - power);
  const Tensor tail = integral * (1.0 / (power - 1) + (corrections * power * inverse + 0.5) * inverse);
  Tensor total = where(is_equal_to(integral, 0), integral, tail);
  for (int step = direct; step-- > 0;) total = total + term_at(start + step);
  return total;
}

/// `x ^ a * exp(-x) / gamma(a + 1)`. For a large `a`, Stirling's series takes out what would cancel.
Tensor poisson_term(const Tensor& a, const Tensor& x) {
  const Tensor near = exp(a * log(x) - x - lgamma_of_positive(a + 1));
  const Tensor excess = (x - a) / a;
  const Tensor log_ratio = where(is_below(excess, -0.5), log(x / a), log1p(excess));
  const Tensor far = exp(a * (log_ratio - excess) - stirling_tail(a, 0)) / sqrt(a * (2 * pi));
  return where(is_below(a, kFar), near, far);
}

/// Where `is_head`, the series `1 + x / (a + 1) * (1 + x / (a + 2) * ...)`, and elsewhere Legendre's continued fraction
/// `x + 1 - a + 1 (a - 1) / (x + 3 - a + 2 (a - 2) / ...)`. One loop evaluates both from their ends.
Tensor gamma_expansion(const Tensor& a, const Tensor& x, const Tensor& is_head, double greatest_a) {
  constexpr int kTermsAtOnce = 8;
  const double needed = is_double(x) ? 88 + 9 * std::sqrt(greatest_a) : 20 + 6 * std::sqrt(greatest_a);
  const Size terms = ceil_div(static_cast<int64_t>(needed), kTermsAtOnce) * kTermsAtOnce;
  const auto prepend = [&](const std::vector<Tensor>& states, const std::vector<Tensor>& slices) {
    const Tensor& rest = states[0];
    const Tensor& k = slices[0];
    const Tensor quotient = where(is_head, rest * x, k * (a - k)) / where(is_head, a + k, rest);
    return LoopValues{{where(is_head, constant(x, 1), x - a + (k * 2 - 1)) + quotient}, {}};
  };
  const Tensor last = where(is_head, constant(x, 1), x - a + (cast(size_parameter(terms), x.dtype()) * 2 + 1));
  return loop(terms, {last}, {cast(prim::iota(DType::I32, {terms}), x.dtype()) + 1}, true, prepend).carried[0];
}

/// The upper share for an `a` up to a half and an `x` up to `a + 1`, where the lower one may be too near to 1.
Tensor upper_gamma_of_small(const Tensor& a, const Tensor& x) {
  const Tensor exponent = a * log(x) - (lgamma_near_two(a) - log1p(a));
  Tensor total = constant(x, 0);
  for (int term = is_double(x) ? 21 : 12; term > 0; --term) total = (total + 1.0 / (a + term)) * x * (-1.0 / term);
  return -prim::unary(Op::Expm1, exponent) - exp(exponent) * a * total;
}

}  // namespace

Tensor erfc(const Tensor& x) { return where(is_below(x, 0.5), 1.0 - erf(x), gaussian(x, -1) * far_erfcx(x)); }

Tensor erfcx(const Tensor& x) { return where(is_below(x, 0.5), gaussian(x, 1) * (1.0 - erf(x)), far_erfcx(x)); }

Tensor erfinv(const Tensor& x) {
  const Tensor size = abs(x);
  return copy_sign(inverse_erf(size, 1.0 - size), x);
}

Tensor normal_quantile(const Tensor& p) {
  const Tensor centred = p * 2 - 1;
  return copy_sign(inverse_erf(abs(centred), minimum(p, 1.0 - p) * 2), centred) * std::numbers::sqrt2;
}

Tensor lgamma(const Tensor& x) {
  const Tensor size = abs(x);
  const Tensor positive = lgamma_of_positive(size);
  const Tensor reflected = -log(abs(prim::unary(Op::Sin, reduced_angle(x))) / pi) - log(size) - positive;
  return where(is_below(x, 0) & is_below(size, INFINITY), reflected, positive);
}

Tensor polygamma(int order, const Tensor& x) {
  const Tensor is_reflected = is_below(x, 0);
  const Tensor positive = polygamma_of_positive(order, where(is_reflected, 1.0 - x, x));
  const Tensor angle = reduced_angle(x);
  const Tensor reflected = (order % 2 == 0 ? positive : -positive) - cotangent_derivative(order, angle);
  const double at_pole = order == 0 ? NAN : order % 2 == 0 ? -INFINITY : INFINITY;
  const Tensor result = where(is_reflected, where(is_whole(x), constant(x, at_pole), reflected), positive);
  return where(is_equal_to(x, 0), order == 0 ? -1.0 / x : constant(x, at_pole), result);
}

Tensor hurwitz_zeta(const Tensor& power, const Tensor& start) {
  // The terms of a negative start up to zero are a difference of two such sums, mirrored.
  const Tensor is_reflected = start <= constant(start, 0);
  const Tensor fraction = start - round_with(Op::Floor, start);
  const Tensor positive = zeta_of_positive(power, where(is_reflected, fraction, start));
  const Tensor mirrored =
      zeta_of_positive(power, round_with(Op::Ceil, start) - start) - zeta_of_positive(power, 1.0 - start);
  const Tensor whole = where(is_whole(power * 0.5), positive + mirrored, positive - mirrored);
  const Tensor infinity = constant(power, INFINITY);
  const Tensor undefined = constant(power, NAN);
  const Tensor reflected = where(is_whole(start), infinity, where(is_whole(power), whole, undefined));
  const Tensor result = where(is_below(power, 1), undefined, where(is_reflected, reflected, positive));
  return where(is_equal_to(power, 1), infinity, result);
}

GammaShares incomplete_gamma(const Tensor& a, const Tensor& x, double greatest_a) {
  const Tensor is_head = x < a + 1;
  const Tensor expansion = gamma_expansion(a, x, is_head, greatest_a);
  const Tensor share = poisson_term(a, x) * where(is_head, expansion, a / expansion);
  const Tensor rest_of_head = where(is_below(a, 0.5), upper_gamma_of_small(a, x), 1.0 - share);
  const Tensor is_undefined = is_below(a, 0) | is_below(x, 0) | (is_equal_to(a, 0) & ~(x > constant(x, 0)));
  const auto with_limits = [&](const Tensor& value, double at_zero) {
    const Tensor inner = where(is_equal_to(x, INFINITY) | is_equal_to(a, 0), constant(x, 1 - at_zero), value);
    return where(is_undefined, constant(x, NAN), where(is_equal_to(x, 0), constant(x, at_zero), inner));
  };
  return {with_limits(where(is_head, share, 1.0 - share), 0), with_limits(where(is_head, rest_of_head, share), 1)};
}

}  // namespace tenun::ops
