// Arithmetic, comparisons and logic.

#include "ops/pointwise.h"

#include <cmath>

#include "frontend/torch/elementwise.h"
#include "frontend/torch/numbers.h"
#include "ops/trigonometry.h"

namespace tenun::bridge {
namespace {

using enum Takes;
using X = const Operands&;

template <Op op>
Tensor unary(X x) {
  return prim::unary(op, x[0]);
}

template <Op op>
Tensor binary(X x) {
  return ops::binary(op, x[0], x[1]);
}

template <Op op>
Tensor swapped(X x) {
  return ops::binary(op, x[1], x[0]);
}

template <Op op>
Tensor logical(X x) {
  const Tensor first = ops::is_nonzero(x[0]);
  return ops::binary(op, first, ops::is_nonzero(x[1]));
}

template <Op op>
Tensor rounded(X x) {
  return ops::round_with(op, x[0]);
}

/// The operand at `position` times `alpha`, the third argument. Only the default, a whole 1, changes the graph.
Tensor times_alpha(X x, size_t position) {
  const c10::IValue& alpha = x.call[2];
  if (alpha.isInt() && alpha.toInt() == 1) return x[position];
  if (alpha.isBool() != (x.promoted == DType::Bool) || (alpha.isDouble() && !is_float(x.promoted))) throw Unsupported();
  return ops::multiply(x[position], prim::parameter(to_element(alpha.toScalar(), x[position].dtype())));
}

Tensor subtract(X x, size_t from, size_t taken) {
  if (is_bool(x.call[0]) || is_bool(x.call[1])) throw Unsupported();
  return ops::binary(Op::Sub, x[from], times_alpha(x, taken));
}

Tensor divide_with_mode(X x) {
  if (!x.call.has(2)) return is_float(x.promoted) ? binary<Op::Div>(x) : throw Unsupported();
  if (x.call.string(2) == "trunc") return ops::truncated_divide(x[0], x[1]);
  if (x.call.string(2) == "floor") return ops::floor_divide(x[0], x[1]);
  throw UsageError("the rounding mode can be None, 'trunc' or 'floor'");
}

Tensor power_of_number(X x) {
  if (Tensor simple = ops::simple_power(x[0], x.call.real(1))) return simple;
  if (!is_float(x.promoted)) throw Unsupported();
  return binary<Op::Pow>(x);
}

Tensor lerp(X x) {
  const auto differs = [&](size_t position) { return x.call.tensor(position).dtype() != x.call.tensor(0).dtype(); };
  if (differs(1) || (x.call[2].isTensor() && x[2].rank() > 0 && differs(2))) throw Unsupported();
  return ops::lerp(x[0], x[1], x[2]);
}

Tensor add_quotient(X x) {
  if (!x.call.tensor(1).is_floating_point() && !x.call.tensor(2).is_floating_point()) throw Unsupported();
  return ops::add_quotient(x[0], x[1], x[2], x[3]);
}

Tensor masked_fill(X x) {
  if (x[2].rank() > 0) throw UsageError("the value must have no dimensions");
  return ops::where(x[1], x[2], x[0]);
}

Tensor nan_to_num(X x) {
  if (!is_float(x.promoted)) return x[0];
  // The bits just below those of infinity are the greatest finite value.
  const double greatest = Scalar{x.promoted, Scalar::highest(x.promoted).bits - 1}.to_double();
  const auto given_or = [&](size_t position, double otherwise) {
    return x[position] ? x[position] : ops::constant(x[0], otherwise);
  };
  const std::array replacements = {given_or(1, 0), given_or(2, greatest), given_or(3, -greatest)};
  return ops::replace_non_finite(x[0], replacements[0], replacements[1], replacements[2]);
}

const Operators kOperators(elementwise_operators({
    {"add.Tensor add.Scalar", "xw-", All, [](X x) { return ops::add(x[0], times_alpha(x, 1)); }},
    {"sub.Tensor sub.Scalar", "xw-", Numbers, [](X x) { return subtract(x, 0, 1); }},
    {"rsub.Tensor rsub.Scalar", "xw-", Numbers, [](X x) { return subtract(x, 1, 0); }},
    {"mul.Tensor mul.Scalar", "xw", All, [](X x) { return ops::multiply(x[0], x[1]); }},
    {"div.Tensor div.Scalar", "xw", AsFloats, binary<Op::Div>},
    {"div.Tensor_mode div.Scalar_mode", "xw-", Numbers, divide_with_mode},
    {"floor_divide floor_divide.Scalar", "xw", Numbers, [](X x) { return ops::floor_divide(x[0], x[1]); }},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", "xx", Numbers,
     [](X x) { return ops::floor_remainder(x[0], x[1]); }},
    {"fmod.Tensor fmod.Scalar", "xx", Numbers, [](X x) { return ops::truncated_remainder(x[0], x[1]); }},
    {"pow.Tensor_Scalar", "xx", Numbers, power_of_number},
    {"pow.Tensor_Tensor pow.Scalar", "xx", Floats, binary<Op::Pow>},
    {"lerp.Scalar lerp.Tensor", "xxn", Floats, lerp},
    {"addcmul", "xxxn", Numbers, [](X x) { return ops::add_product(x[0], x[1], x[2], x[3]); }},
    {"addcdiv", "xxxn", Floats, add_quotient},

    {"neg", "x", Numbers, unary<Op::Neg>},
    {"abs", "x", Numbers, unary<Op::Abs>},
    {"sign sgn", "x", Numbers, [](X x) { return ops::sign(x[0]); }},
    {"signbit", "x", All, [](X x) { return ops::sign_bit(x[0]); }},
    {"copysign.Tensor copysign.Scalar", "xx", AsFloats, [](X x) { return ops::copy_sign(x[0], x[1]); }},
    {"floor", "x", Numbers, rounded<Op::Floor>},
    {"ceil", "x", Numbers, rounded<Op::Ceil>},
    {"trunc", "x", Numbers, rounded<Op::Trunc>},
    {"round", "x", Numbers, rounded<Op::Round>},
    {"frac", "x", Floats, [](X x) { return ops::fraction(x[0]); }},

    {"reciprocal", "x", AsFloats, [](X x) { return ops::reciprocal(x[0]); }},
    {"sqrt", "x", AsFloats, unary<Op::Sqrt>},
    {"rsqrt", "x", AsFloats, [](X x) { return ops::simple_power(x[0], -0.5); }},
    {"exp", "x", AsFloats, unary<Op::Exp>},
    {"exp2", "x", AsFloats, [](X x) { return ops::binary(Op::Pow, ops::constant(x[0], 2), x[0]); }},
    {"expm1", "x", AsFloats, unary<Op::Expm1>},
    {"log", "x", AsFloats, unary<Op::Log>},
    {"log1p", "x", AsFloats, unary<Op::Log1p>},
    {"log2", "x", AsFloats, [](X x) { return ops::logarithm(x[0], 2); }},
    {"log10", "x", AsFloats, [](X x) { return ops::logarithm(x[0], 10); }},
    {"sin", "x", AsFloats, unary<Op::Sin>},
    {"cos", "x", AsFloats, unary<Op::Cos>},
    {"tan", "x", AsFloats, [](X x) { return ops::tan(x[0]); }},
    {"asin", "x", AsFloats, [](X x) { return ops::asin(x[0]); }},
    {"acos", "x", AsFloats, [](X x) { return ops::acos(x[0]); }},
    {"atan", "x", AsFloats, [](X x) { return ops::atan(x[0]); }},
    {"atan2", "xx", AsFloats, [](X x) { return ops::atan2(x[0], x[1]); }},
    {"hypot", "xx", Floats, [](X x) { return ops::hypot(x[0], x[1]); }},
    {"sinh", "x", AsFloats, [](X x) { return ops::sinh(x[0]); }},
    {"cosh", "x", AsFloats, [](X x) { return ops::cosh(x[0]); }},
    {"tanh", "x", AsFloats, unary<Op::Tanh>},
    {"asinh", "x", AsFloats, [](X x) { return ops::asinh(x[0]); }},
    {"acosh", "x", AsFloats, [](X x) { return ops::acosh(x[0]); }},
    {"atanh", "x", AsFloats, [](X x) { return ops::atanh(x[0]); }},
    {"erf", "x", AsFloats, unary<Op::Erf>},

    {"eq.Tensor eq.Scalar", "xx", All, binary<Op::Eq>},
    {"ne.Tensor ne.Scalar", "xx", All, binary<Op::Ne>},
    {"lt.Tensor lt.Scalar", "xx", All, binary<Op::Lt>},
    {"le.Tensor le.Scalar", "xx", All, binary<Op::Le>},
    {"gt.Tensor gt.Scalar", "xx", All, swapped<Op::Lt>},
    {"ge.Tensor ge.Scalar", "xx", All, swapped<Op::Le>},
    {"isnan", "x", All, [](X x) { return ops::is_nan(x[0]); }},
    {"isposinf", "x", AsFloats, [](X x) { return ops::is_equal_to(x[0], INFINITY); }},
    {"isneginf", "x", AsFloats, [](X x) { return ops::is_equal_to(x[0], -INFINITY); }},

    {"maximum", "xx", All, binary<Op::Max>},
    {"minimum", "xx", All, binary<Op::Min>},
    {"fmax", "xx", All, [](X x) { return ops::extreme_ignoring_nan(Op::Max, x[0], x[1]); }},
    {"fmin", "xx", All, [](X x) { return ops::extreme_ignoring_nan(Op::Min, x[0], x[1]); }},
    {"clamp clamp.Tensor", "xxx", Numbers, [](X x) { return ops::clamp(x[0], x[1], x[2]); }},
    {"clamp_min clamp_min.Tensor", "xx", Numbers, binary<Op::Max>},
    {"clamp_max clamp_max.Tensor", "xx", Numbers, binary<Op::Min>},
    {"where.self", "mxx", All, [](X x) { return ops::where(x[0], x[1], x[2]); }},
    {"masked_fill_.Scalar masked_fill_.Tensor", "xmv", All, masked_fill},
    {"nan_to_num", "xvvv", All, nan_to_num},

    {"logical_not", "x", All, [](X x) { return ops::is_equal_to(x[0], 0); }},
    {"logical_and", "xx", All, logical<Op::And>},
    {"logical_or", "xx", All, logical<Op::Or>},
    {"logical_xor", "xx", All, logical<Op::Xor>},
    {"bitwise_not", "x", Bits, unary<Op::Not>},
    {"bitwise_and.Tensor", "xx", Bits, binary<Op::And>},
    {"bitwise_or.Tensor", "xx", Bits, binary<Op::Or>},
    {"bitwise_xor.Tensor", "xx", Bits, binary<Op::Xor>},
    {"bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar __ilshift__.Tensor __ilshift__.Scalar", "xx",
     Integers, binary<Op::Shl>},
    {"bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar __irshift__.Tensor __irshift__.Scalar", "xx",
     Integers, binary<Op::Shr>},
}));

}  // namespace
}  // namespace tenun::bridge
