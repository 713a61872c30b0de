#include "ops/special.h"

#include <cmath>
#include <numbers>

#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

using std::numbers::pi;

/// The even Bernoulli numbers from the second on. With these, asymptotic series are exact from kFar on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
constexpr int kFar = 10;

bool is_double(const Tensor& x) { return x.dtype() == DType::F64; }
Tensor is_below(const Tensor& x, double limit) { return x < constant(x, limit); }
Tensor erf(const Tensor& x) { return prim::unary(Op::Erf, x); }

/// `1 + ratio(1) * x * (1 + ratio(2) * x * (...))`, which needs no coefficient out of the type's range.
Tensor series(const Tensor& x, int terms, const auto& ratio) {
  Tensor total = constant(x, 1);
  for (int term = terms; term > 0; --term) total = total * x * ratio(term) + 1;
  return total;
}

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

/// The `x` with `erf(x) = y` and `erfc(x) = rest`, for 0 to 1. Winitzki's estimate is good to three digits, which
/// each step of Newton's method doubles. In the tail, that works on the logarithm of erfc.
Tensor inverse_erf(const Tensor& y, const Tensor& rest) {
  constexpr double kShape = 0.147;
  const Tensor is_central = is_below(y, 0.5);
  const Tensor log_rest = log(rest);
  const Tensor depth = -where(is_central, log1p(-y * y), log_rest + log1p(y));
  const Tensor half = 2 / (pi * kShape) - depth * 0.5;
  Tensor x = sqrt(depth / kShape / (sqrt(half * half + depth / kShape) + half));
  for (int steps = is_double(y) ? 3 : 2; steps > 0; --steps) {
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
  Tensor total = constant(angle, coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;) total = total * cotangent + coefficients[power];
  return total;
}

/// `pi` times the distance from the nearest whole number.
Tensor reduced_angle(const Tensor& x) { return (x - round_with(Op::Round, x)) * pi; }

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
  const Tensor is_pole = equal(x, round_with(Op::Round, x));
  const Tensor result = where(is_reflected, where(is_pole, constant(x, at_pole), reflected), positive);
  return where(is_equal_to(x, 0), order == 0 ? -1.0 / x : constant(x, at_pole), result);
}

Tensor bessel_i(int order, const Tensor& x, bool scaled) {
  const Tensor size = abs(x);
  const auto ascending = [&](int term) { return 0.25 / (term * (term + order)); };
  const auto asymptotic = [&](int term) { return ((2 * term - 1) * (2 * term - 1) - 4 * order) / (8.0 * term); };
  Tensor near = series(x * x, is_double(x) ? 36 : 17, ascending);
  if (order == 1) near = near * size * 0.5;
  const Tensor far = series(1.0 / size, is_double(x) ? 24 : 12, asymptotic) / (sqrt(size) * std::sqrt(2 * pi));
  const Tensor is_near = is_below(size, is_double(x) ? 20 : 9);
  const Tensor result = scaled ? where(is_near, near * exp(-size), far) : where(is_near, near, far * exp(size));
  return order == 1 ? copy_sign(result, x) : result;
}

}  // namespace tenun::ops
