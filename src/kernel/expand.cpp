#include "kernel/expand.h"

#include "graph/evaluate.h"
#include "kernel/math.h"
#include "kernel/math/remainder.h"

namespace tenun::kernel {
namespace {

Value convert(Value value, DType to) {
  return value.dtype() == to ? value : value.builder->raw(Op::Cast, {&value, 1}, to);
}

Value bf16_to_f32(Value value) {
  Builder& b = *value.builder;
  return b.bitcast(convert(b.bitcast(value, DType::U16), DType::U32) << 16, DType::F32);
}

Value f32_to_bf16(Value value) {
  Builder& b = *value.builder;
  const Value bits = b.bitcast(value, DType::U32);
  const Value rounded = (bits + literal(bits, 0x7fff) + ((bits >> 16) & literal(bits, 1))) >> 16;
  return b.bitcast(convert(b.select(unequal(value, value), literal(bits, 0x7fc0), rounded), DType::U16), DType::BF16);
}

Value f16_to_f32(Value value) {
  Builder& b = *value.builder;
  const Value bits = convert(b.bitcast(value, DType::U16), DType::I32);
  const Value magnitude = bits & literal(bits, 0x7fff);
  const Value bias = b.select(magnitude >= literal(bits, 0x7c00), literal(bits, 224 << 23), literal(bits, 112 << 23));
  const Value whole = convert(magnitude, DType::F32);
  const Value subnormal = b.bitcast(whole * literal(whole, 0x1p-24), DType::I32);
  const Value widened = b.select(magnitude < literal(bits, 0x400), subnormal, (magnitude << 13) + bias);
  return b.bitcast(widened | ((bits ^ magnitude) << 16), DType::F32);
}

Value f32_to_f16(Value value) {
  Builder& b = *value.builder;
  const Value size = b.compute(Op::Abs, {value});
  const Value bits = b.bitcast(size, DType::U32);
  const Value normal = (bits - literal(bits, (112 << 23) - 0xfff) + ((bits >> 13) & literal(bits, 1))) >> 13;
  // Beside 0.5, one unit in the last place of an F32 is the least F16, so the addition does the rounding.
  const Value half = literal(size, 0.5);
  const Value subnormal = b.bitcast(size + half, DType::U32) - b.bitcast(half, DType::U32);
  Value narrow = b.select(size < literal(size, 0x1p-14), subnormal, normal);
  narrow = b.select(size >= literal(size, 65520), literal(bits, 0x7c00), narrow);
  narrow = b.select(unequal(value, value), literal(bits, 0x7e00), narrow);
  const Value sign = (b.bitcast(value, DType::U32) ^ bits) >> 16;
  return b.bitcast(convert(narrow | sign, DType::U16), DType::F16);
}

Value float_to_integer(Value value, DType to) {
  Builder& b = *value.builder;
  const bool wide = size_of(to) == 8 || to == DType::U32;
  const Value limit = literal(value, wide ? 0x1p63 : 0x1p31);
  const Value fitting = b.select(b.compute(Op::Abs, {value}) < limit, value, -limit);
  const Value result = convert(convert(fitting, wide ? DType::I64 : DType::I32), to);
  if (to != DType::U64) return result;
  const Value upper = (value >= limit) & (value < limit + limit);
  return b.select(upper, convert(b.select(upper, value, limit), to), result);
}

Value divide_integers(Op op, Value a, Value divisor) {
  Builder& b = *a.builder;
  const Value zero = literal(a, 0);
  const Value by_zero = equal(divisor, zero);
  const Value by_minus_one =
      is_signed_integer(a.dtype()) ? equal(divisor, literal(a, -1)) : b.constant({DType::Bool, 0});
  const Value result = b.raw(op, a, b.select(by_zero | by_minus_one, literal(a, 1), divisor));
  return op == Op::Rem ? result : b.select(by_zero, zero, b.select(by_minus_one, -a, result));
}

Value shift(Op op, Value a, Value count) {
  Builder& b = *a.builder;
  const Value last = literal(a, static_cast<double>(8 * size_of(a.dtype()) - 1));
  const Value within = equal(count & last, count);
  const Value shifted = b.raw(op, a, b.select(within, count, last));
  return op == Op::Shr && is_signed_integer(a.dtype()) ? shifted : b.select(within, shifted, literal(a, 0));
}

Value extreme(Op op, Value first, Value second) {
  Builder& b = *first.builder;
  const Value picked = b.select(op == Op::Max ? second > first : second < first, second, first);
  return b.select(unequal(second, second), second, picked);
}

Value threefry(Value key, Value counter) {
  std::array<Value, 3> keys = {convert(key, DType::U32), convert(key >> 32, DType::U32)};
  keys[2] = keys[0] ^ keys[1] ^ literal(keys[0], kThreefryParity);
  Value low = convert(counter, DType::U32) + keys[0];
  Value high = convert(counter >> 32, DType::U32) + keys[1];
  for (int round = 0; round < kThreefryRounds; ++round) {
    const int rotation = kThreefryRotations[round % 8];
    low = low + high;
    high = ((high << rotation) | (high >> (32 - rotation))) ^ low;
    if (round % 4 == 3) {
      const int injection = round / 4 + 1;
      low = low + keys[injection % 3];
      high = high + (keys[(injection + 1) % 3] + literal(high, injection));
    }
  }
  return (convert(high, DType::U64) << 32) | convert(low, DType::U64);
}

}  // namespace

Value expand(Op op, std::span<const Value> operands) {
  const Value a = operands.front();
  const Value b = operands.back();
  const bool floats = is_float(b.dtype());
  if ((op == Op::Div || op == Op::Rem) && !floats) return divide_integers(op, a, b);
  if (op == Op::Rem && a.builder->target().is_gpu()) return math::remainder(a, b);
  if (op == Op::Rem && a.builder->target().has_fma) return math::remainder_by_fma(a, b);
  if (op == Op::Shl || op == Op::Shr) return shift(op, a, b);
  if ((op == Op::Max || op == Op::Min) && floats) return extreme(op, a, b);
  if (op == Op::Random) return threefry(a, b);
  return is_native(op) ? a.builder->raw(op, operands, b.dtype()) : transcendental(op, operands);
}

Value expand_cast(Value value, DType to) {
  Builder& b = *value.builder;
  if (value.dtype() == DType::F16)
    return b.cast(b.target().converts_f16 ? convert(value, DType::F32) : f16_to_f32(value), to);
  if (value.dtype() == DType::BF16) return b.cast(bf16_to_f32(value), to);
  if (to == DType::F16) {
    const Value single = b.cast(value, DType::F32);
    return b.target().converts_f16 ? convert(single, DType::F16) : f32_to_f16(single);
  }
  if (to == DType::BF16) return f32_to_bf16(b.cast(value, DType::F32));
  if (to == DType::Bool) return unequal(value, literal(value, 0));
  return is_float(value.dtype()) && is_integer(to) ? float_to_integer(value, to) : convert(value, to);
}

}  // namespace tenun::kernel
