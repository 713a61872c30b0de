// Each function is a formula that neither cancels nor overflows early, followed by the cases in which that formula
// meets zero times infinity. Circular functions are hyperbolic ones turned by a right angle. The inverse sine and
// cosine follow Kahan, who takes the branch cuts from those of the square roots of 1 - z and 1 + z.

#include "ops/complex_functions.h"

#include <cmath>
#include <numbers>

#include "ops/approximation.h"
#include "ops/pointwise.h"
#include "ops/trigonometry.h"

namespace tenun::ops {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

Tensor cosine(const Tensor& x) { return prim::unary(Op::Cos, x); }
Tensor sine(const Tensor& x) { return prim::unary(Op::Sin, x); }
Tensor is_zero(const Tensor& x) { return is_equal_to(x, 0); }
Tensor is_infinite(const Tensor& x) { return is_equal_to(abs(x), INFINITY); }
Tensor is_finite(const Tensor& x) { return abs(x) < constant(x, INFINITY); }
Tensor exceeds(const Tensor& x, double bound) { return abs(x) > constant(x, bound); }
Tensor has_part_above(const Complex& z, double bound) { return exceeds(z.real, bound) | exceeds(z.imaginary, bound); }
Tensor has_infinite_part(const Complex& z) { return is_infinite(z.real) | is_infinite(z.imaginary); }
/// Where the real part is infinite, and the imaginary part is no angle.
Tensor lacks_direction(const Complex& z) { return is_infinite(z.real) & ~is_finite(z.imaginary); }

Complex times_i(const Complex& z) { return {-z.imaginary, z.real}; }
Complex over_i(const Complex& z) { return {z.imaginary, -z.real}; }

/// `factor * scale * exp(x)`, which may be finite where `exp(x)` is not.
Tensor times_exp(const Tensor& factor, const Tensor& x, double scale = 1) {
  const Tensor root = exp(x * 0.5);
  return root * factor * (root * scale);
}

Tensor times_cosh(const Tensor& factor, const Tensor& x) {
  return where(exceeds(x, kLargeExponent), times_exp(factor, abs(x), 0.5), factor * cosh(x));
}

Tensor times_sinh(const Tensor& factor, const Tensor& x) {
  const Tensor far = times_exp(where(sign_bit(x), -factor, factor), abs(x), 0.5);
  return where(exceeds(x, kLargeExponent), far, factor * sinh(x));
}

Tensor log_of_magnitude(const Complex& z) {
  const Tensor larger = maximum(abs(z.real), abs(z.imaginary));
  const Tensor smaller = minimum(abs(z.real), abs(z.imaginary));
  const Tensor ratio = where(equal(larger, smaller), constant(larger, 1), smaller / larger);
  const Tensor is_near_one = exceeds(larger, 0.5) & ~exceeds(larger, 2);
  const Tensor excess = where(is_near_one, (larger - 1) * (larger + 1) + smaller * smaller, ratio * ratio);
  const Tensor result = log1p(excess) * 0.5 + where(is_near_one, constant(larger, 0), log(larger));
  return where(has_infinite_part(z), constant(result, INFINITY), result);
}

/// What the inverse sine and cosine share.
struct Arc {
  Complex below;  ///< The square root of 1 - z.
  Complex above;  ///< That of 1 + z.
  Tensor is_large;
  Tensor height;  ///< The imaginary part of the inverse sine.

  explicit Arc(const Complex& z)
      : below(sqrt(Complex{1.0 - z.real, -z.imaginary})),
        above(sqrt(Complex{z.real + 1, z.imaginary})),
        is_large(has_part_above(z, kLarge)) {
    const Tensor near = asinh(below.real * above.imaginary - below.imaginary * above.real);
    height = copy_sign(where(is_large, log_of_magnitude(z) + ln2, near), z.imaginary);
  }
};

}  // namespace

Complex sqrt(const Complex& z) {
  const auto& [x, y] = z;
  // Even powers of two keep the magnitude from overflowing, and from losing digits among the subnormal numbers.
  const Tensor is_above_one = has_part_above(z, 1);
  const auto by_size = [&](double large, double small) {
    return where(is_above_one, constant(x, large), constant(x, small));
  };
  const Complex scaled = z * Complex{by_size(0x1p-2, 0x1p54)};
  const Tensor larger = sqrt((abs(scaled.real) + abs(scaled)) * 0.5) * by_size(2, 0x1p-27);
  const Tensor smaller = where(is_zero(larger), larger, abs(y) / (larger * 2));
  const Tensor is_left = x < constant(x, 0);
  const Complex root{where(is_left, smaller, larger), copy_sign(where(is_left, larger, smaller), y)};
  return where(is_infinite(y), Complex{abs(y), y}, root);
}

Complex exp(const Complex& z) {
  const auto& [x, y] = z;
  const Complex usual{times_exp(cosine(y), x), where(is_zero(y), y, times_exp(sine(y), x))};
  const Tensor magnitude = maximum(x, constant(x, 0));
  return where(lacks_direction(z), Complex{magnitude, magnitude * 0}, usual);
}

Complex expm1(const Complex& z) {
  const auto& [x, y] = z;
  const Complex grown = exp(z);
  const Tensor half_sine = sine(y * 0.5);
  const Tensor near = prim::unary(Op::Expm1, x) * cosine(y) - half_sine * half_sine * 2;
  return {where(exceeds(x, 1), grown.real - 1, near), grown.imaginary};
}

Complex log(const Complex& z) { return {log_of_magnitude(z), atan2(z.imaginary, z.real)}; }

Complex log1p(const Complex& z) {
  const auto& [x, y] = z;
  const Complex far = log(Complex{x + 1, y});
  return {where(has_part_above(z, 0.5), far.real, log1p(x * (x + 2) + y * y) * 0.5), far.imaginary};
}

Complex power(const Complex& base, const Complex& exponent) { return exp(exponent * log(base)); }

Complex sign(const Complex& z) {
  const Complex scaled = where(has_part_above(z, kLarge), z * Complex{constant(z.real, 0.5)}, z);
  return where(is_nonzero(z), scaled / Complex{abs(scaled)}, Complex{constant(z.real, 0)});
}

Complex sin(const Complex& z) { return over_i(sinh(times_i(z))); }
Complex cos(const Complex& z) { return cosh(times_i(z)); }
Complex tan(const Complex& z) { return over_i(tanh(times_i(z))); }
Complex atan(const Complex& z) { return over_i(atanh(times_i(z))); }
Complex asinh(const Complex& z) { return times_i(asin(over_i(z))); }

Complex asin(const Complex& z) {
  const auto& [x, y] = z;
  const Arc arc(z);
  const Tensor across = where(arc.is_large, abs(y), (arc.below * arc.above).real);
  return {where(is_zero(x), x, atan2(x, across)), arc.height};
}

Complex acos(const Complex& z) {
  const auto& [x, y] = z;
  const Arc arc(z);
  const Tensor angle = where(arc.is_large, atan2(abs(y), x), atan2(arc.below.real, arc.above.real) * 2);
  return {where(is_zero(x), constant(x, pi / 2), angle), -arc.height};
}

Complex acosh(const Complex& z) {
  const Complex angle = acos(z);
  return {abs(angle.imaginary), copy_sign(angle.real, z.imaginary)};
}

Complex sinh(const Complex& z) {
  const auto& [x, y] = z;
  const Tensor keeps_real = lacks_direction(z) | (is_zero(x) & ~is_finite(y));
  return {where(keeps_real, x, times_sinh(cosine(y), x)), where(is_zero(y), y, times_cosh(sine(y), x))};
}

Complex cosh(const Complex& z) {
  const auto& [x, y] = z;
  const Tensor imaginary = times_sinh(sine(y), x);
  const Tensor vanishes = (is_zero(x) | is_zero(y)) & is_nan(imaginary);
  const Tensor zero = where(sign_bit(x), -copy_sign(constant(x, 0), y), copy_sign(constant(x, 0), y));
  return {where(lacks_direction(z), abs(x), times_cosh(cosine(y), x)), where(vanishes, zero, imaginary)};
}

Complex tanh(const Complex& z) {
  const auto& [x, y] = z;
  const Tensor sines = sine(y) * cosine(y);
  const Complex near = Complex{sinh(x) * cosh(x), sines} / Complex{squared_magnitude({sinh(x), cosine(y)})};
  const Tensor tail = where(lacks_direction(z), constant(x, 0), sines * exp(abs(x) * -2) * 4);
  const Tensor is_flat = exceeds(x, kLargeExponent) & ~is_nan(tail);
  const Complex usual = where(is_flat, Complex{copy_sign(constant(x, 1), x), tail}, near);
  return {where(is_zero(x), x, usual.real), where(is_zero(y), y, usual.imaginary)};
}

Complex atanh(const Complex& z) {
  const auto& [x, y] = z;
  const Tensor width = abs(x);
  const Tensor gap = 1.0 - width;
  // Beside a pole, the square of the distance to it would underflow.
  const Tensor is_at_pole = is_zero(gap) & ~exceeds(y, 1 / kLarge) & ~is_nan(y);
  const Tensor near = where(is_at_pole, (ln2 - log(abs(y))) * 0.5, log1p(width * 4 / (gap * gap + y * y)) * 0.25);
  const Complex usual{near, atan2(y * 2, gap * (width + 1) - y * y) * 0.5};

  const Tensor is_unbounded = has_infinite_part(z);
  const Complex inverse = where(is_unbounded, Complex{constant(x, 0)}, reciprocal(z));
  const Complex far{inverse.real, where(is_nan(y), y, copy_sign(constant(x, pi / 2), y) + inverse.imaginary)};
  const Complex result = where(has_part_above(z, kLarge), far, usual);
  return {where(is_zero(x), x, copy_sign(result.real, x)), result.imaginary};
}

Complex polar(const Tensor& magnitude, const Tensor& angle) {
  return {magnitude * cosine(angle), magnitude * sine(angle)};
}

}  // namespace tenun::ops
