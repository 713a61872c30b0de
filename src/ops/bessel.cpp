// Near zero, all four kinds follow from two power series. Further out, I has an asymptotic series. The others are their
// leading asymptotic term times an integral under a Gaussian, on which the trapezoidal rule converges geometrically.

#include "ops/bessel.h"

#include <cmath>
#include <numbers>

#include "ops/approximation.h"
#include "ops/complex.h"
#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

using std::numbers::pi;

// Where the integral takes over.
constexpr double kFarOscillation = 3;
constexpr double kFarDecay = 1.5;

double harmonic_number(int count) {
  double total = 0;
  for (int term = count; term > 0; --term) total += 1.0 / term;
  return total;
}

/// `(x / 2) ^ order` times the sum over k of `weight(k) * (sign * x * x / 4) ^ k / (k! (k + order)!)`. It is nested, so
/// that it needs no coefficient out of the type's range.
Tensor ascending_series(int order, const Tensor& x, double sign, int terms, const auto& weight) {
  const Tensor square = x * x;
  Tensor total = constant(x, weight(terms));
  for (int term = terms; term > 0; --term)
    total = total * square * (sign / (4 * term * (term + order))) + weight(term - 1);
  return order == 0 ? total : total * x * 0.5;
}

/// J for a `sign` of -1, and I for 1.
Tensor first_kind_near(int order, const Tensor& x, double sign, int terms) {
  return ascending_series(order, x, sign, terms, [](int /*term*/) { return 1.0; });
}

int near_terms(const Tensor& x) { return is_double(x) ? 15 : 10; }

/// What Y and K have beside their pole and their factors, for the `sign` of J and I.
Tensor logarithmic_part(int order, const Tensor& x, double sign) {
  const auto weight = [&](int term) { return (harmonic_number(term) + harmonic_number(term + order)) / 2; };
  const Tensor logarithm = log(x) + (std::numbers::egamma - std::numbers::ln2);
  return logarithm * first_kind_near(order, x, sign, near_terms(x)) -
         ascending_series(order, x, sign, near_terms(x), weight);
}

/// K at z over its leading term, `sqrt(pi / 2z) exp(-z)`. That is the mean of `(1 + order * t) / sqrt(1 + t / 2)`, with
/// `t = u * u / z`, under the density `exp(-u * u)`. `integrand` gives that quotient from `u * u`.
Complex gaussian_mean(const Tensor& x, const auto& integrand) {
  const double step = is_double(x) ? 0.27 : 0.55;
  const auto weight = [&](double square) {
    return Complex{constant(x, 2 * step * std::exp(-square) * std::numbers::inv_sqrtpi)};
  };
  Complex total{constant(x, 0)};
  for (int node = is_double(x) ? 23 : 7; node > 0; --node) {
    const double square = node * step * node * step;
    total = total + integrand(square) * weight(square);
  }
  return total + Complex{weight(0).real * 0.5};
}

/// Hankel's function `J + i Y`, which is a multiple of K at `-i x`.
Complex hankel_far(int order, const Tensor& x) {
  const Tensor inverse = 1.0 / x;
  const Complex mean = gaussian_mean(x, [&](double square) {
    const Tensor half = inverse * (square / 2);
    const Tensor radius = sqrt(half * half + 1);
    const Tensor scale = 1.0 / (sqrt((radius + 1) * 2) * radius);
    const Complex inverse_root{(radius + 1) * scale, -half * scale};
    return order == 0 ? inverse_root : inverse_root * Complex{constant(x, 1), half * 2};
  });
  const Tensor cosine = prim::unary(Op::Cos, x);
  const Tensor sine = prim::unary(Op::Sin, x);
  const Complex wave = order == 0 ? Complex{cosine + sine, sine - cosine} : Complex{sine - cosine, -cosine - sine};
  return mean * wave * Complex{std::numbers::inv_sqrtpi / sqrt(x)};
}

/// The power series of the solution of `y'' = x y` that starts with `x ^ power`, for a power of 0 or 1.
Tensor airy_series(int power, const Tensor& x) {
  const auto ratio = [&](int term) { return 1.0 / ((3 * term + power) * (3 * term + power - 1)); };
  const Tensor total = series(x * x * x, near_terms(x), ratio);
  return power == 0 ? total : total * x;
}

/// The leading term of K over K itself, for the order 1/3, by Temme's continued fraction.
Complex airy_correction(const Complex& z) {
  const auto number = [&](double value) { return Complex{constant(z.real, value)}; };
  Complex ratio = number(0);
  Complex total = number(1);
  for (int term = is_double(z.real) ? 80 : 14; term > 0; --term) {
    const Complex divisor = z + z + number(2 * term) - ratio * number((term + 0.5) * (term + 0.5) - 1.0 / 9);
    const Tensor scale = 1.0 / (divisor.imaginary ? squared_magnitude(divisor) : divisor.real);
    ratio = divisor.imaginary ? conjugate(divisor) * Complex{scale} : Complex{scale};
    total = total * ratio * number(((term - 0.5) * (term - 0.5) - 1.0 / 9) / term) + number(1);
  }
  return total;
}

}  // namespace

Tensor bessel_j(int order, const Tensor& x) {
  const Tensor size = abs(x);
  const Tensor far = hankel_far(order, size).real;
  const Tensor signed_far = order == 0 ? far : where(is_below(x, 0), -far, far);
  return where(is_below(size, kFarOscillation), first_kind_near(order, x, -1, near_terms(x)), signed_far);
}

Tensor bessel_y(int order, const Tensor& x) {
  const Tensor regular = logarithmic_part(order, x, -1) * (2 / pi);
  const Tensor near = order == 0 ? regular : regular - 2 / pi / x;
  const Tensor result = where(is_below(x, kFarOscillation), near, hankel_far(order, x).imaginary);
  return where(is_equal_to(x, 0), constant(x, -INFINITY), result);
}

Tensor bessel_i(int order, const Tensor& x, bool scaled) {
  const Tensor size = abs(x);
  const auto ratio = [&](int term) { return ((2 * term - 1) * (2 * term - 1) - 4 * order) / (8.0 * term); };
  const Tensor asymptotic = series(1.0 / size, is_double(x) ? 24 : 12, ratio);
  const Tensor near = first_kind_near(order, size, 1, is_double(x) ? 36 : 17);
  const Tensor far = asymptotic / (sqrt(size) * std::sqrt(2 * pi));
  const Tensor is_near = is_below(size, is_double(x) ? 20 : 9);
  const Tensor result = scaled ? where(is_near, near * exp(-size), far) : where(is_near, near, far * exp(size));
  return order == 1 ? copy_sign(result, x) : result;
}

Tensor bessel_k(int order, const Tensor& x, bool scaled) {
  const Tensor inverse = 1.0 / x;
  const Tensor regular = logarithmic_part(order, x, 1);
  const Tensor near = order == 0 ? -regular : regular + inverse;
  const Complex mean = gaussian_mean(x, [&](double square) {
    const Tensor numerator = order == 0 ? constant(x, 1) : inverse * square + 1;
    return Complex{numerator / sqrt(inverse * (square / 2) + 1)};
  });
  const Tensor far = mean.real * std::sqrt(pi / 2) / sqrt(x);
  const Tensor is_near = is_below(x, kFarDecay);
  const Tensor result = scaled ? where(is_near, near * exp(x), far) : where(is_near, near, far * exp(-x));
  return where(is_equal_to(x, 0), constant(x, INFINITY), result);
}

Tensor spherical_bessel_j0(const Tensor& x) {
  const Tensor quotient = where(is_equal_to(x, 0), constant(x, 1), prim::unary(Op::Sin, x) / x);
  return where(is_equal_to(abs(x), INFINITY), constant(x, 0), quotient);
}

Tensor airy_ai(const Tensor& x) {
  constexpr double kValueAtZero = 0.35502805388781723926;
  constexpr double kSlopeAtZero = -0.25881940379280679841;
  constexpr double kFarAiryDecay = 2;
  // The correction is 1 long before this, and the squares in it stay finite.
  constexpr double kMaxCorrected = 1e18;
  const Tensor near = airy_series(0, x) * kValueAtZero + airy_series(1, x) * kSlopeAtZero;
  const Tensor root = sqrt(abs(x));
  const Tensor phase = abs(x) * root * 2 / 3;
  const Tensor bounded = minimum(phase, constant(x, kMaxCorrected));
  const Tensor amplitude = std::numbers::inv_sqrtpi / sqrt(root);
  const Tensor decaying = exp(-phase) * 0.5 / airy_correction({bounded}).real;
  const Complex correction = airy_correction({constant(x, 0), bounded});
  const Tensor angle = phase + pi / 4;
  const Tensor wave =
      prim::unary(Op::Sin, angle) * correction.real + prim::unary(Op::Cos, angle) * correction.imaginary;
  const Tensor far = amplitude * where(is_below(x, 0), wave / squared_magnitude(correction), decaying);
  const Tensor is_near = is_below(x, kFarAiryDecay) & is_below(-x, kFarOscillation);
  return where(is_equal_to(x, INFINITY), constant(x, NAN), where(is_near, near, far));
}

}  // namespace tenun::ops
