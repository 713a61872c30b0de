#include <cmath>

#include "frontend/onnx/operators.h"
#include "ops/activation.h"
#include "ops/layer.h"
#include "ops/pointwise.h"
#include "ops/trigonometry.h"
#include "record/graph_builder.h"

namespace tenun::onnx {
namespace {

using namespace ops;

template <Op kOp>
Tensor primitive(Call& call) {
  return prim::unary(kOp, call[0]);
}

template <Tensor (*kFunction)(const Tensor&)>
Tensor of_floats(Call& call) {
  if (!is_float(call[0].dtype())) throw UsageError("it takes floats, and not {}", call[0]);
  return kFunction(call[0]);
}

/// Before opset 7, the second operand could be aligned with any axis of the first.
Tensor second(const Call& call) {
  if (!call.flag("broadcast") || !call.has("axis")) return call[1];
  Shape shape = call[1].shape();
  shape.resize(std::max<size_t>(shape.size(), call[0].rank() - call.axis()), 1);
  return reshape(call[1], std::move(shape));
}

template <Op kOp>
Tensor pairwise(Call& call) {
  return binary(kOp, call[0], second(call));
}

template <Op kOp>
Tensor swapped(Call& call) {
  return binary(kOp, second(call), call[0]);
}

template <Op kOp>
Tensor combined(Call& call) {
  Tensor result;
  for (const Tensor& x : call.all()) result = result ? binary(kOp, result, x) : x;
  return result;
}

Tensor divide(Call& call) {
  return is_float(call[0].dtype()) ? call[0] / second(call) : truncated_divide(call[0], second(call));
}

Tensor modulo(Call& call) {
  if (call.flag("fmod")) return truncated_remainder(call[0], call[1]);
  const Tensor remainder = floor_remainder(call[0], call[1]);
  // A zero has the divisor's sign too.
  return is_float(remainder.dtype()) ? copy_sign(remainder, call[1]) : remainder;
}

Tensor power(Call& call) {
  const Tensor& x = call[0];
  const Tensor exponent = second(call);
  if (exponent.elements() == 1 && GraphBuilder::is_constant(exponent)) {
    if (const Tensor y = simple_power(x, read_scalar(exponent).to_double())) {
      return expand(y, broadcast_shape(call.name(), x.shape(), exponent.shape()));
    }
  }
  if (is_float(x.dtype())) return binary(Op::Pow, x, cast(exponent, x.dtype()));
  // A whole power of an integer is whole, and must not lose its last digit to rounding on the way back.
  const Tensor real = cast(exponent, DType::F64);
  const Tensor y = binary(Op::Pow, cast(x, DType::F64), real);
  return cast(where(equal(real, round_with(Op::Floor, abs(real))), round_with(Op::Round, y), y), x.dtype());
}

Tensor clip(Call& call) {
  const auto bound = [&](std::string_view attribute, size_t input) {
    return call.has(input) ? call.scalar(input) : call.has(attribute) ? call.parameter(attribute, 0) : Tensor();
  };
  const Tensor least = bound("min", 1);
  const Tensor most = bound("max", 2);
  return least || most ? clamp(call[0], least, most) : call[0];
}

/// Of the rounded input, since a model that asks means to catch what its type cannot hold.
Tensor is_infinite(Call& call) {
  const Tensor x = widen(call[0]);
  const auto is = [&](std::string_view attribute, double infinity) {
    return call.flag(attribute, true) ? is_equal_to(x, infinity) : zeros(DType::Bool, x.shape());
  };
  const Tensor positive = is("detect_positive", HUGE_VAL);
  return positive | is("detect_negative", -HUGE_VAL);
}

Tensor parametric_relu(Call& call) {
  const Tensor& x = call[0];
  Shape shape = call[1].shape();
  if (call.opset() < 7 && shape.size() == 1 && x.rank() > 2) shape.resize(x.rank() - 1, 1);
  return leaky_relu(x, expand(reshape(call[1], std::move(shape)), x.shape()));
}

Tensor soft_plus(const Tensor& x) { return relu(x) + prim::unary(Op::Log1p, exp(-abs(x))); }

Tensor gaussian_unit(Call& call) {
  return gelu(call[0], call.choice<Gelu>("approximate", {{"none", Gelu::Exact}, {"tanh", Gelu::Tanh}}));
}

Tensor swish(Call& call) { return call[0] * sigmoid(call[0] * call.parameter("alpha", 1)); }

template <Tensor (*kActivation)(Call&)>
Tensor gated(Call& call) {
  expect_shape(call.name(), "second input", call[1], call[0].shape());
  return kActivation(call) * call[1];
}

Tensor shrink(Call& call) {
  const Tensor x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::F64);
  const Tensor bias = parameter(x, call.number("bias", 0));
  const Tensor limit = parameter(x, call.number("lambd", 0.5));
  const Tensor above = where(x > limit, x - bias, constant(x, 0));
  return cast(where(x < -limit, x + bias, above), call[0].dtype());
}

Values cast_to(const Call& call, const Element& to) {
  const bool keeps_type = &call.element(0) == &to;
  // The rounding mode is that of float8e8m0 alone, which is refused.
  return {convert(keeps_type ? call[0] : call.widened(0), to, call.flag("saturate", true))};
}

Tensor bit_cast(Call& call) {
  const DType to = call.dtype("to", DType::Bool);
  const Tensor bits = call[0].dtype() == DType::Bool ? cast(call[0], DType::U8) : call[0];
  return cast(prim::bitcast(bits, to == DType::Bool ? DType::U8 : to), to);
}

constexpr std::string_view kLegacy = "axis broadcast";

constexpr Operator kOperators[] = {
    {"Abs", 1, "", primitive<Op::Abs>},
    {"Neg", 1, "", primitive<Op::Neg>},
    {"Not", 1, "", primitive<Op::Not>},
    {"BitwiseNot", 1, "", primitive<Op::Not>},
    {"Floor", 1, "", primitive<Op::Floor>},
    {"Ceil", 1, "", primitive<Op::Ceil>},
    {"Round", 1, "", primitive<Op::Round>},
    {"Sqrt", 1, "", primitive<Op::Sqrt>},
    {"Exp", 1, "", primitive<Op::Exp>},
    {"Log", 1, "", primitive<Op::Log>},
    {"Expm1", 1, "", primitive<Op::Expm1>},
    {"Log1p", 1, "", primitive<Op::Log1p>},
    {"Sin", 1, "", primitive<Op::Sin>},
    {"Cos", 1, "", primitive<Op::Cos>},
    {"Tanh", 1, "", primitive<Op::Tanh>},
    {"Erf", 1, "", primitive<Op::Erf>},
    {"Tan", 1, "", of_floats<ops::tan>},
    {"Asin", 1, "", of_floats<ops::asin>},
    {"Acos", 1, "", of_floats<ops::acos>},
    {"Atan", 1, "", of_floats<ops::atan>},
    {"Sinh", 1, "", of_floats<ops::sinh>},
    {"Cosh", 1, "", of_floats<ops::cosh>},
    {"Asinh", 1, "", of_floats<ops::asinh>},
    {"Acosh", 1, "", of_floats<ops::acosh>},
    {"Atanh", 1, "", of_floats<ops::atanh>},
    {"Reciprocal", 1, "", of_floats<reciprocal>},
    {"Sign", 1, "", [](Call& call) { return where(is_nan(call[0]), call[0], sign(call[0])); }},
    {"IsNaN", 1, "", [](Call& call) { return is_nan(call.widened(0)); }, Types::Any},
    {"IsInf", 1, "detect_negative detect_positive", is_infinite, Types::Plain},

    {"Add", 2, kLegacy, pairwise<Op::Add>},
    {"Sub", 2, kLegacy, pairwise<Op::Sub>},
    {"Mul", 2, kLegacy, pairwise<Op::Mul>},
    {"Div", 2, kLegacy, divide},
    {"Pow", 2, kLegacy, power},
    {"Mod", 2, "fmod", modulo},
    {"And", 2, kLegacy, pairwise<Op::And>},
    {"Or", 2, kLegacy, pairwise<Op::Or>},
    {"Xor", 2, kLegacy, pairwise<Op::Xor>},
    {"BitwiseAnd", 2, "", pairwise<Op::And>},
    {"BitwiseOr", 2, "", pairwise<Op::Or>},
    {"BitwiseXor", 2, "", pairwise<Op::Xor>},
    {"BitShift", 2, "direction",
     [](Call& call) {
       return binary(call.choice<Op>("direction", {{"LEFT", Op::Shl}, {"RIGHT", Op::Shr}}), call[0], call[1]);
     }},
    {"Equal", 2, kLegacy, pairwise<Op::Eq>},
    {"Less", 2, kLegacy, pairwise<Op::Lt>},
    {"LessOrEqual", 2, "", pairwise<Op::Le>},
    {"Greater", 2, kLegacy, swapped<Op::Lt>},
    {"GreaterOrEqual", 2, "", swapped<Op::Le>},
    {"Sum", kMany, "", combined<Op::Add>},
    {"Max", kMany, "", combined<Op::Max>},
    {"Min", kMany, "", combined<Op::Min>},
    {"Mean", kMany, "", [](Call& call) { return combined<Op::Add>(call) / static_cast<double>(call.values().size()); }},
    {"Where", 3, "", [](Call& call) { return where(call[0], call[1], call[2]); }, Types::Copied},
    {"Clip", 3, "min max", clip},

    {"Cast", 1, "to saturate round_mode", [](Call& call) { return cast_to(call, call.type("to")); }, Types::Any},
    {"CastLike", 2, "saturate round_mode", [](Call& call) { return cast_to(call, call.element(1)); }, Types::Any},
    {"BitCast", 1, "to", bit_cast, Types::Plain},

    {"Relu", 1, "", [](Call& call) { return relu(call[0]); }},
    {"LeakyRelu", 1, "alpha", [](Call& call) { return leaky_relu(call[0], call.parameter("alpha", 0.01F)); }},
    {"PRelu", 2, "", parametric_relu},
    {"ThresholdedRelu", 1, "alpha",
     [](Call& call) { return where(call[0] > call.parameter("alpha", 1), call[0], constant(call[0], 0)); }},
    {"Elu", 1, "alpha",
     [](Call& call) { return elu(call[0], {call.parameter("alpha", 1), constant(call[0], 1), constant(call[0], 1)}); }},
    {"Selu", 1, "alpha gamma",
     [](Call& call) {
       return elu(call[0],
                  {call.parameter("alpha", 1.6732632F), call.parameter("gamma", 1.050701F), constant(call[0], 1)});
     }},
    {"Celu", 1, "alpha",
     [](Call& call) {
       const Tensor alpha = call.parameter("alpha", 1);
       return elu(call[0], {alpha, constant(alpha, 1), reciprocal(alpha)});
     }},
    {"Gelu", 1, "approximate", gaussian_unit},
    {"GeGLU", 2, "approximate", gated<gaussian_unit>},
    {"Sigmoid", 1, "", of_floats<sigmoid>},
    {"HardSigmoid", 1, "alpha beta",
     [](Call& call) {
       const Tensor scaled = call[0] * call.parameter("alpha", 0.2F);
       const Tensor line = scaled + call.parameter("beta", 0.5);
       return clamp(line, constant(line, 0), constant(line, 1));
     }},
    {"HardSwish", 1, "", of_floats<hardswish>},
    {"Swish", 1, "alpha", swish},
    {"SwiGLU", 2, "alpha", gated<swish>},
    {"Softplus", 1, "", of_floats<soft_plus>},
    {"Softsign", 1, "", [](Call& call) { return call[0] / (abs(call[0]) + 1.0); }},
    {"Mish", 1, "", [](Call& call) { return call[0] * tanh(soft_plus(call[0])); }},
    {"Shrink", 1, "bias lambd", shrink},
};

}  // namespace

Value convert(const Tensor& x, const Element& to, bool saturate) {
  return {to.narrow ? narrow(x, *to.narrow, to.dtype, saturate) : cast(x, to.dtype), &to};
}

Operators elementwise_operators() { return kOperators; }

}  // namespace tenun::onnx
