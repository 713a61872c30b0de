#include "ops/pointwise.h"

#include <cmath>
#include <numbers>

#include "ops/reduce.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun::ops {
namespace {

Tensor is_negative(const Tensor& x) { return x < constant(x, 0); }

Tensor check_divisor(const Tensor& divisor) {
  if (is_float(divisor.dtype())) return divisor;
  if (const auto range = divisor.known_range(); range && (range->first > 0 || range->second < 0)) return divisor;
  if (const auto& range = divisor.present_range(); range && (range->first == 0 || range->second == 0)) {
    Recorder::instance().abandon_pass();
    throw UsageError("ZeroDivisionError");
  }
  const UsageError failure("ZeroDivisionError: this value comes from an earlier division of integers by zero");
  return require_all(divisor, is_nonzero(divisor), std::make_exception_ptr(failure));
}

/// Where a truncated quotient with this remainder is one above the floor.
Tensor was_rounded_up(const Tensor& remainder, const Tensor& divisor) {
  return is_nonzero(remainder) & unequal(is_negative(remainder), is_negative(divisor));
}

Tensor bits_of(const Tensor& x) {
  return prim::bitcast(x, x.dtype() == DType::F64 ? DType::I64 : x.dtype() == DType::F32 ? DType::I32 : DType::I16);
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) { return a.dtype() == DType::Bool ? a | b : a + b; }
Tensor multiply(const Tensor& a, const Tensor& b) { return a.dtype() == DType::Bool ? a & b : a * b; }

Tensor truncated_divide(const Tensor& a, const Tensor& b) { return round_with(Op::Trunc, a / check_divisor(b)); }
Tensor truncated_remainder(const Tensor& a, const Tensor& b) { return binary(Op::Rem, a, check_divisor(b)); }

Tensor floor_divide(const Tensor& a, const Tensor& b) {
  const Tensor divisor = check_divisor(b);
  const Tensor remainder = binary(Op::Rem, a, divisor);
  const Tensor excess = cast(was_rounded_up(remainder, divisor), a.dtype());
  const Tensor quotient = a / divisor;
  if (!is_float(a.dtype())) return quotient - excess;
  // The floor of the rounded quotient would make 1 // 0.1 ten, with a remainder that says nine.
  const Tensor whole = round_with(Op::Round, (a - remainder) / divisor - excess);
  return where(is_nonzero(divisor), copy_sign(whole, quotient), quotient);
}

Tensor floor_remainder(const Tensor& a, const Tensor& b) {
  const Tensor remainder = truncated_remainder(a, b);
  return where(was_rounded_up(remainder, b), remainder + b, remainder);
}

Tensor simple_power(const Tensor& x, double exponent) {
  if (exponent == 0) return prim::constant(Scalar::from_double(x.dtype(), 1), x.shape());
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(x.dtype())) return {};
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5 || exponent == -1 || exponent == -2) return reciprocal(simple_power(x, -exponent));
  return {};
}

Tensor round_with(Op op, const Tensor& x) { return is_float(x.dtype()) ? prim::unary(op, x) : x; }
Tensor fraction(const Tensor& x) { return x - round_with(Op::Trunc, x); }

Tensor sign(const Tensor& x) { return cast(x > constant(x, 0), x.dtype()) - cast(is_negative(x), x.dtype()); }
Tensor sign_bit(const Tensor& x) { return is_negative(is_float(x.dtype()) ? bits_of(x) : x); }
Tensor copy_sign(const Tensor& magnitude, const Tensor& sign) {
  const Tensor positive = abs(magnitude);
  return where(sign_bit(sign), -positive, positive);
}

Tensor is_nonzero(const Tensor& x) { return x.dtype() == DType::Bool ? x : unequal(x, constant(x, 0)); }
Tensor is_equal_to(const Tensor& x, double number) { return equal(x, constant(x, number)); }

Tensor replace_non_finite(const Tensor& x, const Tensor& nan, const Tensor& positive, const Tensor& negative) {
  const Tensor bounded = where(is_equal_to(x, INFINITY), positive, where(is_equal_to(x, -INFINITY), negative, x));
  return where(is_nan(x), nan, bounded);
}

Tensor extreme_ignoring_nan(Op op, const Tensor& a, const Tensor& b) {
  return where(is_nan(a), b, where(is_nan(b), a, binary(op, a, b)));
}

Tensor clamp(const Tensor& x, const Tensor& least, const Tensor& most) {
  if (!least && !most) throw UsageError("clamp: needs at least one bound");
  const Tensor raised = least ? maximum(x, least) : x;
  return most ? minimum(raised, most) : raised;
}

Tensor lerp(const Tensor& start, const Tensor& end, const Tensor& weight) {
  const Tensor is_near_start = abs(weight) < constant(weight, 0.5);
  const Tensor step = where(is_near_start, weight, weight - 1.0) * (end - start);
  return where(is_near_start, start, end) + step;
}

Tensor add_product(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& scale) { return x + scale * a * b; }
Tensor add_quotient(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& scale) {
  return x + scale * a / b;
}

Tensor next_after(const Tensor& from, const Tensor& toward) {
  const Tensor a = widen(from);
  const Tensor b = widen(toward);
  const Tensor bits = bits_of(from);
  const Tensor least = (bits_of(toward) & prim::constant(Scalar::lowest(bits.dtype()))) + 1;
  const Tensor stepped = where(unequal(a < b, is_negative(a)), bits + 1, bits - 1);
  const Tensor next = prim::bitcast(where(is_nonzero(a), stepped, least), from.dtype());
  return where(is_nan(a), from, where(is_nan(b) | equal(a, b), toward, next));
}

std::pair<Tensor, Tensor> split_exponent(const Tensor& x) {
  constexpr int kBoost = 64;  // Lifts every subnormal number into the normal range.
  const auto [digits, bias] = x.dtype() == DType::F64 ? std::pair(52, 1022) : std::pair(23, 126);
  const Tensor is_small = abs(x) < constant(x, std::ldexp(1, -kBoost));
  const Tensor bits = bits_of(where(is_small, x * std::ldexp(1, kBoost), x));
  const Tensor shift = constant(bits, digits);
  const Tensor exponent = (binary(Op::Shr, bits, shift) & constant(bits, 2 * bias + 3)) - bias;
  const Tensor fraction = prim::bitcast(bits - binary(Op::Shl, exponent, shift), x.dtype());
  const Tensor is_split = is_nonzero(x) & (abs(x) < constant(x, INFINITY));
  const Tensor power = where(is_split, where(is_small, exponent - kBoost, exponent), constant(bits, 0));
  return {where(is_split, fraction, x), cast(power, DType::I32)};
}

Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  // Equal infinities have no difference.
  const Tensor gap = where(equal(a, b), constant(a, 0), abs(a - b));
  return maximum(a, b) + log1p(exp(-gap));
}

Tensor times_logarithm(const Tensor& x, const Tensor& logarithm, const Tensor& argument) {
  return where(is_nonzero(x) | is_nan(argument), x * logarithm, constant(x, 0));
}

Tensor reciprocal(const Tensor& x) { return 1.0 / x; }

Tensor logarithm(const Tensor& x, double base) {
  // Powers of the base must give whole numbers. So the large part, the exponent times the logarithm of 2, is exact
  // but for a small rest.
  const auto [fraction, exponent] = split_exponent(widen(x));
  const Tensor is_small = fraction < constant(fraction, std::numbers::sqrt2 / 2);
  const Tensor power = cast(where(is_small, exponent - 1, exponent), fraction.dtype());
  const Tensor near_one = where(is_small, fraction * 2.0, fraction);
  if (base == 2) return cast(power + log(near_one) * std::numbers::log2e, x.dtype());
  if (base != 10) throw InternalError("there is no logarithm to the base {}", base);
  constexpr double kHead = 1233.0 / 4096;
  constexpr double kTail = 4.6050389811952137389e-6;
  return cast(power * kHead + (power * kTail + log(near_one) * std::numbers::log10e), x.dtype());
}

Tensor tan(const Tensor& x) { return prim::unary(Op::Sin, x) / prim::unary(Op::Cos, x); }

}  // namespace tenun::ops
