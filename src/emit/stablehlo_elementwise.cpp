#include <cmath>

#include "emit/stablehlo_primitives.h"
#include "graph/evaluate.h"
#include "platform/error.h"

namespace tenun::hlo {
namespace {

/// Even without fast math, XLA rewrites x + 0, x / 3, x * float(flag), (x / y) / z, log(exp(x)) and more as if floats
/// were real numbers, and fuses a product into a sum. A factor that it cannot know to be 1 stops all of these.
Value sealed(Writer& w, const Value& value, const Value& one) {
  return contains(Domain::Float, value.dtype()) ? w.binary("multiply", value, w.convert(one, value.dtype())) : value;
}

/// StableHLO leaves open what NaN and values out of range become.
Value to_integer(Writer& w, const Value& x, DType to) {
  const DType wide = size_of(to) == 8 || to == DType::U32 ? DType::I64 : DType::I32;
  const auto number = [&](double value) { return w.constant(Scalar::from_double(x.dtype(), value)); };
  const Value limit = number(wide == DType::I64 ? 0x1p63 : 0x1p31);
  const Value fits = w.compare("LT", w.unary("abs", x), limit);
  Value result = w.convert(w.select(fits, w.convert(x, wide), w.constant(Scalar::lowest(wide))), to);
  if (to != DType::U64) return result;
  const Value is_high = w.binary("and", w.compare("GE", x, limit), w.compare("LT", x, number(0x1p64)));
  return w.select(is_high, w.convert(x, to), result);
}

Value cast(Writer& w, const Value& x, DType to) {
  if (x.dtype() == to) return x;
  if ((is_half(x.dtype()) && to != DType::F32) || (is_half(to) && x.dtype() != DType::F32)) {
    return cast(w, w.convert(x, DType::F32), to);
  }
  if (to == DType::Bool) return w.compare("NE", x, w.integer(x, 0));
  return is_float(x.dtype()) && is_integer(to) ? to_integer(w, x, to) : w.convert(x, to);
}

/// XLA's own `maximum` and `minimum` tell the two zeros apart.
Value extreme(Writer& w, Op op, const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return w.binary(op == Op::Max ? "maximum" : "minimum", a, b);
  const Value beats = w.compare(op == Op::Max ? "GT" : "LT", b, a);
  return w.select(w.binary("or", beats, w.compare("NE", b, b)), b, a);
}

Value divide(Writer& w, std::string_view name, const Value& a, const Value& b) {
  // XLA multiplies by the reciprocal of a divisor that repeats, unless that seems to depend on the dividend.
  if (is_float(a.dtype())) return w.binary(name, a, w.select(w.compare("NE", a, a), a, b));
  return w.select(w.compare("EQ", b, w.integer(b, 0)), w.integer(b, 0), w.binary(name, a, b));
}

/// XLA's loses accuracy near the top of F32's range.
Value exponential(Writer& w, const Value& x) {
  if (x.dtype() != DType::F32) return w.unary("exponential", x);
  constexpr int kShift = 3;  // Its exponential is very nearly an F32.
  const Value is_high = w.compare("GT", x, w.integer(x, 80));
  const Value lower = w.unary("exponential", w.select(is_high, w.binary("subtract", x, w.integer(x, kShift)), x));
  return w.select(is_high, w.binary("multiply", lower, w.constant(Scalar::from_double(x.dtype(), std::exp(kShift)))),
                  lower);
}

Value threefry(Writer& w, const Value& key, const Value& counter) {
  const auto add = [&](const Value& a, const Value& b) { return w.binary("add", a, b); };
  const auto left = [&](const Value& a, int bits) { return w.binary("shift_left", a, w.integer(a, bits)); };
  const auto right = [&](const Value& a, int bits) { return w.binary("shift_right_logical", a, w.integer(a, bits)); };
  std::array keys = {w.convert(key, DType::U32), w.convert(right(key, 32), DType::U32), Value()};
  keys[2] = w.binary("xor", w.binary("xor", keys[0], keys[1]), w.integer(keys[0], kThreefryParity));
  Value low = add(w.convert(counter, DType::U32), keys[0]);
  Value high = add(w.convert(right(counter, 32), DType::U32), keys[1]);
  for (int round = 0; round < kThreefryRounds; ++round) {
    const int rotation = kThreefryRotations[round % 8];
    low = add(low, high);
    high = w.binary("xor", w.binary("or", left(high, rotation), right(high, 32 - rotation)), low);
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    low = add(low, keys[injection % 3]);
    high = add(high, add(keys[(injection + 1) % 3], w.integer(high, injection)));
  }
  return w.binary("or", left(w.convert(high, DType::U64), 32), w.convert(low, DType::U64));
}

Value spell_out(Writer& w, Op op, DType result, const std::vector<Value>& operands, const Value& one) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  switch (op) {
    case Op::Cast: return cast(w, a, result);
    case Op::Bitcast: return w.bitcast(a, result);
    case Op::Neg: return w.unary("negate", a);
    case Op::Abs: return is_float(result) || is_signed_integer(result) ? w.unary("abs", a) : a;
    case Op::Not: return w.unary("not", a);
    case Op::Floor: return w.unary("floor", a);
    case Op::Ceil: return w.unary("ceil", a);
    case Op::Trunc: return w.select(w.compare("LT", a, w.integer(a, 0)), w.unary("ceil", a), w.unary("floor", a));
    case Op::Round: return w.unary("round_nearest_even", a);
    case Op::Sqrt: return w.unary("sqrt", a);
    case Op::Exp: return exponential(w, a);
    case Op::Log: return w.unary("log", a);
    case Op::Sin: return w.unary("sine", a);
    case Op::Cos: return result == DType::F64 ? own_function(w, op, a, one) : w.unary("cosine", a);
    // XLA's own are off by more than a few units in the last place.
    case Op::Expm1:
    case Op::Log1p:
    case Op::Erf:
    case Op::Tanh: return own_function(w, op, a, one);
    case Op::Add: return w.binary("add", a, b);
    case Op::Sub: return w.binary("subtract", a, b);
    case Op::Mul: return w.binary("multiply", a, b);
    case Op::Div: return divide(w, "divide", a, b);
    case Op::Rem: return divide(w, "remainder", a, b);
    case Op::Pow: return w.binary("power", sealed(w, a, one), sealed(w, b, one));  // Which also quiets a NaN.
    case Op::Max:
    case Op::Min: return extreme(w, op, a, b);
    case Op::And: return w.binary("and", a, b);
    case Op::Or: return w.binary("or", a, b);
    case Op::Xor: return w.binary("xor", a, b);
    case Op::Shl: return w.binary("shift_left", a, b);
    case Op::Shr: return w.binary(is_signed_integer(result) ? "shift_right_arithmetic" : "shift_right_logical", a, b);
    case Op::Random: return threefry(w, a, b);
    case Op::Eq: return w.compare("EQ", a, b);
    case Op::Ne: return w.compare("NE", a, b);
    case Op::Lt: return w.compare("LT", a, b);
    case Op::Le: return w.compare("LE", a, b);
    case Op::Select: return w.select(a, operands[1], b);
    default: throw InternalError("{} is not elementwise", op);
  }
}

}  // namespace

Value constant(Writer& w, Scalar number, const Value& one) {
  // Sealing is arithmetic, which may flush the least numbers to zero and change the bits of a NaN.
  const double size = std::abs(number.to_double());
  return size == 0 || size >= 0x1p-126 ? sealed(w, w.constant(number), one) : w.constant(number);
}

Value elementwise(Writer& w, Op op, DType result, const std::vector<Value>& operands, const Value& one) {
  const Value value = spell_out(w, op, result, operands, one);
  const bool tempts = op == Op::Mul || op == Op::Div || op == Op::Sqrt || op == Op::Exp || op == Op::Pow ||
                      (op == Op::Cast && !is_float(operands[0].dtype()));
  return tempts ? sealed(w, value, one) : value;
}

}  // namespace tenun::hlo
