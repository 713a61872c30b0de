// The operators, and the functions of single elements. Each has a form for numbers, and one for tensors with its
// gradient.

#include <algorithm>
#include <cmath>

#include "frontend/tile/algebra.h"
#include "frontend/tile/functions.h"
#include "graph/evaluate.h"
#include "ops/activation.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/trigonometry.h"

namespace tenun::tile {
namespace {

using Values = std::span<const Value>;
using Scalars = std::span<const Scalar>;

/// What an operation makes of its operands' common type.
enum class Takes : uint8_t { Any, Numbers, Floats, Bits, Integers };

DType type_for(Takes takes, DType common) {
  if (is_float(common) && (takes == Takes::Bits || takes == Takes::Integers)) {
    throw UsageError("a float has no bits to work on. Convert it with as_int or as_uint");
  }
  if (takes == Takes::Floats) return as_float(common);
  return takes == Takes::Numbers || takes == Takes::Integers ? as_number(common) : common;
}

/// Both forms get operands of one type: for numbers a 64-bit one, and for tensors no half type.
Operand apply(const Call& call, Takes takes, const std::function<Scalar(Scalars)>& on_numbers,
              const std::function<Value(Values)>& on_tensors) {
  const DType dtype = type_for(takes, common_type(call.operands));
  if (std::ranges::all_of(call.operands, [](const Operand& x) { return std::holds_alternative<Number>(x); })) {
    std::vector<Scalar> scalars;
    bool varies = false;
    for (const Operand& operand : call.operands) {
      const Number& number = std::get<Number>(operand);
      scalars.push_back(tenun::cast(number.value, is_float(dtype)     ? DType::F64
                                                  : is_integer(dtype) ? DType::I64
                                                                      : dtype));
      varies = varies || number.varies;
    }
    return Number{on_numbers(scalars), varies};
  }
  std::vector<Value> values;
  for (const Operand& operand : call.operands) values.push_back(value_of(operand, arithmetic_type(dtype)));
  const Value result = on_tensors(values);
  return result.dtype() == DType::Bool ? result : cast(result, dtype);
}

/// Numbers do not wrap around, since they become sizes.
Scalar fold(Op op, Scalars x) {
  const Scalar result = evaluate(op, is_comparison(op) ? DType::Bool : x[0].dtype, x);
  if (result.dtype != DType::I64 || !(op == Op::Shl || contains(info(op).domain, DType::F64))) return result;
  std::vector<Scalar> reals;
  for (const Scalar integer : x) reals.push_back(tenun::cast(integer, DType::F64));
  const double exact =
      op == Op::Shl ? x[0].to_double() * std::exp2(x[1].to_double()) : evaluate(op, DType::F64, reals).to_double();
  if (std::abs(exact - result.to_double()) > 0x1p62) throw UsageError("the result does not fit 64 bits");
  return result;
}

Builtin primitive(std::string_view names, Op op, Takes takes, Value (*on_tensors)(Values) = nullptr) {
  const auto without_gradient = [op](Values x) {
    return Value{x.size() == 1 ? prim::unary(op, x[0].tensor) : ops::binary(op, x[0].tensor, x[1].tensor)};
  };
  const auto operands = static_cast<size_t>(info(op).min_operands);
  return {names, operands, operands, [=](const Call& call) {
            return apply(
                call, takes, [op](Scalars x) { return fold(op, x); },
                [&](Values x) { return on_tensors != nullptr ? on_tensors(x) : without_gradient(x); });
          }};
}

Builtin mirrored(const Builtin& builtin) {
  return {builtin.names, 2, 2, [builtin](const Call& call) {
            return builtin.apply({std::array{call.operands[1], call.operands[0]}, call.place});
          }};
}

/// A function of one operand, by its name, for the gradients of others.
Value named(std::string_view name, const Value& x) {
  const Operand operand = x;
  return std::get<Value>(find_function(name, 1).apply({{&operand, 1}, {}}));
}

/// Gives the gradient of `x`, from the gradient `g` of the result `y`.
using Slope = Value (*)(const Value& g, const Value& x, const Value& y);

/// One without a `slope` is flat. One that takes numbers gives integers for integers.
Builtin unary(std::string_view name, Takes takes, double (*on_real)(double), Tensor (*on_tensor)(const Tensor&),
              Slope slope) {
  const auto on_numbers = [=](Scalars x) {
    const double real = on_real(x[0].to_double());
    return real == x[0].to_double() && !is_float(x[0].dtype) ? x[0] : Scalar::from_double(x[0].dtype, real);
  };
  const auto on_tensors = [=](Values operands) {
    const Value& x = operands[0];
    if (slope == nullptr) return Value{on_tensor(x.tensor)};
    return Tape::derive(on_tensor(x.tensor), {x},
                        [=](size_t, const Value& g, const Value& y) { return slope(g, x, y); });
  };
  return {name, 1, 1, [=](const Call& call) { return apply(call, takes, on_numbers, on_tensors); }};
}

template <Op op>
Tensor plain(const Tensor& x) {
  return prim::unary(op, x);
}

template <Op op>
Tensor rounded(const Tensor& x) {
  return ops::round_with(op, x);
}

Tensor rounded_away_from_zero(const Tensor& x) {
  if (!is_float(x.dtype())) return x;
  const Tensor fraction = ops::fraction(x);
  return ops::where(ops::is_equal_to(ops::abs(fraction), 0.5), ops::binary(Op::Add, x, fraction),
                    rounded<Op::Round>(x));
}

Value absolute(Values x) {
  return Tape::derive(ops::abs(x[0].tensor), {x[0]},
                      [x = x[0]](size_t, const Value& g, const Value&) { return g * Value{ops::sign(x.tensor)}; });
}

/// Equal operands share the gradient.
template <Op op>
Value extreme(Values x) {
  return Tape::derive(ops::binary(op, x[0].tensor, x[1].tensor), {x[0], x[1]},
                      [a = x[0], b = x[1]](size_t operand, const Value& g, const Value&) {
                        const bool loses_if_less = (operand == 0) == (op == Op::Max);
                        const Tensor loses = loses_if_less ? ops::binary(Op::Lt, a.tensor, b.tensor)
                                                           : ops::binary(Op::Lt, b.tensor, a.tensor);
                        return where(loses, constant(g, 0), where(ops::equal(a.tensor, b.tensor), g * 0.5, g));
                      });
}

Operand divide(const Call& call) {
  const auto on_numbers = [](Scalars x) {
    if (is_float(x[0].dtype)) return fold(Op::Div, x);
    if (x[1].bits == 0) throw UsageError("this divides an integer by zero");
    if (x[1].to_integer() == -1) return fold(Op::Neg, x.first(1));
    return Scalar::from_integer(DType::I64, floor_div(x[0].to_integer(), x[1].to_integer()));
  };
  return apply(call, Takes::Numbers, on_numbers, [&](Values x) {
    if (is_float(x[0].dtype())) return x[0] / x[1];
    const Mistake mistake(call.place, "this divides an integer by zero");
    const auto* known = std::get_if<Number>(&call.operands[1]);
    if (known != nullptr && known->value.bits == 0) throw Mistake(mistake);
    if (known != nullptr) return x[0] / x[1];
    return x[0] / Value{ops::require_all(x[1].tensor, ops::is_nonzero(x[1].tensor), std::make_exception_ptr(mistake))};
  });
}

Value fixed_power(const Value& x, double exponent) {
  Tensor result = ops::simple_power(x.tensor, exponent);
  if (!result) result = ops::binary(Op::Pow, x.tensor, ops::constant(x.tensor, exponent));
  if (exponent == 0) return {result};
  return Tape::derive(
      result, {x}, [=](size_t, const Value& g, const Value&) { return g * (fixed_power(x, exponent - 1) * exponent); });
}

Value power(const Value& a, const Value& b) {
  return Tape::derive(
      ops::binary(Op::Pow, a.tensor, b.tensor), {a, b}, [a, b](size_t operand, const Value& g, const Value& y) {
        // At a base of zero, the formulas would multiply zero by infinity.
        const Tensor is_zero = ops::is_equal_to(a.tensor, 0);
        const Value one = constant(a, 1);
        if (operand == 1) return g * y * named("log", where(is_zero, one, a));
        return g * b * power(where(ops::multiply(is_zero, ops::is_equal_to(b.tensor, 0)), one, a), b - 1);
      });
}

Operand raise(const Call& call) {
  const auto* exponent = std::get_if<Number>(&call.operands[1]);
  return apply(
      call, Takes::Floats, [](Scalars x) { return fold(Op::Pow, x); },
      [&](Values x) {
        return exponent != nullptr && !exponent->varies ? fixed_power(x[0], exponent->value.to_double())
                                                        : power(x[0], x[1]);
      });
}

/// A number is compared with a half type as that would hold it.
Builtin comparison(std::string_view names, Op op) {
  const Builtin plain = primitive(names, op, Takes::Any);
  return {names, 2, 2, [plain](const Call& call) {
            const DType dtype = common_type(call.operands);
            if (!is_half(dtype)) return plain.apply(call);
            const std::array<Operand, 2> rounded = {value_of(call.operands[0], dtype),
                                                    value_of(call.operands[1], dtype)};
            return plain.apply({rounded, call.place});
          }};
}

Operand choose(const Call& call) {
  const std::span choices = call.operands.subspan(1);
  const auto* known = std::get_if<Number>(&call.operands[0]);
  const auto select = [&](Values x) { return where(value_of(call.operands[0], DType::Bool).tensor, x[0], x[1]); };
  if (known == nullptr) {
    const bool meets_no_tensor =
        std::ranges::all_of(choices, [](const Operand& x) { return std::holds_alternative<Number>(x); });
    const DType common = common_type(choices);
    const DType dtype = meets_no_tensor && is_float(common) ? call.widest_float : common;
    return select(std::array{value_of(choices[0], dtype), value_of(choices[1], dtype)});
  }
  return apply(
      {choices, call.place}, Takes::Any, [&](Scalars x) { return x[known->value.to_double() != 0 ? 0 : 1]; }, select);
}

}  // namespace

std::vector<Builtin> elementwise_functions() {
  using V = const Value&;
  using enum Takes;
  return {
      primitive("+ add", Op::Add, Numbers, [](Values x) { return x[0] + x[1]; }),
      primitive("- sub", Op::Sub, Numbers, [](Values x) { return x[0] - x[1]; }),
      primitive("* mul", Op::Mul, Numbers, [](Values x) { return x[0] * x[1]; }),
      primitive("- neg", Op::Neg, Numbers, [](Values x) { return -x[0]; }),
      {"/ div", 2, 2, divide},
      {"? cond", 3, 3, choose},
      comparison("== cmp_eq", Op::Eq),
      comparison("!= cmp_ne", Op::Ne),
      comparison("< cmp_lt", Op::Lt),
      comparison("<= cmp_le", Op::Le),
      mirrored(comparison("> cmp_gt", Op::Lt)),
      mirrored(comparison(">= cmp_ge", Op::Le)),
      primitive("& bit_and", Op::And, Bits),
      primitive("| bit_or", Op::Or, Bits),
      primitive("^ bit_xor", Op::Xor, Bits),
      primitive("~ bit_not", Op::Not, Bits),
      primitive("<< bit_left", Op::Shl, Integers),
      primitive(">> bit_right", Op::Shr, Integers),
      primitive("abs", Op::Abs, Numbers, absolute),
      primitive("max", Op::Max, Any, extreme<Op::Max>),
      primitive("min", Op::Min, Any, extreme<Op::Min>),
      {"pow", 2, 2, raise},
      unary("floor", Numbers, std::floor, rounded<Op::Floor>, nullptr),
      unary("ceil", Numbers, std::ceil, rounded<Op::Ceil>, nullptr),
      unary("round", Numbers, std::round, rounded_away_from_zero, nullptr),
      unary(
          "relu", Numbers, [](double x) { return std::max(x, 0.0); }, ops::relu,
          [](V g, V, V y) { return only_where(ops::is_nonzero(y.tensor), g); }),
      unary(
          "sigmoid", Floats, [](double x) { return 1 / (1 + std::exp(-x)); }, ops::sigmoid,
          [](V g, V, V y) { return g * y * (1 - y); }),
      unary("sqrt", Floats, std::sqrt, ops::sqrt, [](V g, V, V y) { return g / (y * 2); }),
      unary("exp", Floats, std::exp, ops::exp, [](V g, V, V y) { return g * y; }),
      unary("log", Floats, std::log, ops::log, [](V g, V x, V) { return g / x; }),
      unary("sin", Floats, std::sin, plain<Op::Sin>, [](V g, V x, V) { return g * named("cos", x); }),
      unary("cos", Floats, std::cos, plain<Op::Cos>, [](V g, V x, V) { return -g * named("sin", x); }),
      unary("tan", Floats, std::tan, ops::tan, [](V g, V, V y) { return g * (y * y + 1); }),
      unary("asin", Floats, std::asin, ops::asin, [](V g, V x, V) { return g / named("sqrt", 1 - x * x); }),
      unary("acos", Floats, std::acos, ops::acos, [](V g, V x, V) { return -g / named("sqrt", 1 - x * x); }),
      unary("atan", Floats, std::atan, ops::atan, [](V g, V x, V) { return g / (x * x + 1); }),
      unary("sinh", Floats, std::sinh, ops::sinh, [](V g, V x, V) { return g * named("cosh", x); }),
      unary("cosh", Floats, std::cosh, ops::cosh, [](V g, V x, V) { return g * named("sinh", x); }),
      unary("tanh", Floats, std::tanh, ops::tanh, [](V g, V, V y) { return g * (1 - y * y); }),
      unary("asinh", Floats, std::asinh, ops::asinh, [](V g, V, V y) { return g / named("cosh", y); }),
      unary("acosh", Floats, std::acosh, ops::acosh, [](V g, V, V y) { return g / named("sinh", y); }),
      unary("atanh", Floats, std::atanh, ops::atanh, [](V g, V x, V) { return g / (1 - x * x); }),
  };
}

}  // namespace tenun::tile
