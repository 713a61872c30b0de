#include "ops/quantization.h"

#include <cmath>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

using enum NarrowType::Specials;

Tensor within(const Tensor& x, double least, double most) { return clamp(x, constant(x, least), constant(x, most)); }

Tensor narrow_float(const Tensor& x, const NarrowType& type, bool saturate) {
  constexpr double kExponentMask = 0x7F800000;
  const Tensor finite = within(x, 2 * type.least, 2 * type.most);
  const Tensor bits = prim::bitcast(finite, DType::I32);
  const Tensor binade = prim::bitcast(bits & constant(bits, kExponentMask), DType::F32);
  const Tensor step =
      maximum(binade, constant(x, std::ldexp(1, 1 - type.exponent_bias))) * std::ldexp(1, -type.fraction_bits);
  Tensor rounded = round_with(Op::Round, finite / step) * step;
  if (type.specials == NegativeZeroIsNan) rounded = rounded + 0.0;
  if (saturate || type.specials == None) return within(rounded, type.least, type.most);
  const Tensor beyond = rounded * (type.specials == Ieee ? HUGE_VAL : NAN);
  return where(abs(rounded) > constant(x, type.most), beyond, rounded);
}

}  // namespace

double NarrowType::value_of(int code) const {
  const int sign = 1 << (bits - 1);
  if (fraction_bits == 0) return least < 0 && code >= sign ? code - 2 * sign : code;
  const int exponent = (code % sign) >> fraction_bits;
  const int fraction = code % (1 << fraction_bits);
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                                std::max(exponent, 1) - exponent_bias - fraction_bits);
  if (magnitude > most) magnitude = specials == Ieee && fraction == 0 ? HUGE_VAL : NAN;
  if (specials == NegativeZeroIsNan && code == sign) return NAN;
  return code >= sign ? -magnitude : magnitude;
}

Tensor narrow(const Tensor& x, const NarrowType& type, DType carrier, bool saturate) {
  if (type.fraction_bits > 0) return cast(narrow_float(cast(x, DType::F32), type, saturate), carrier);
  const Tensor whole = cast(x, DType::I32);
  return cast(((whole - type.least) & constant(whole, type.most - type.least)) + type.least, carrier);
}

Tensor round_saturating(const Tensor& x, const Tensor& zero, DType dtype, double least, double most) {
  // Past this, floats are whole numbers, so adding it rounds them, and leaves the result in the low bits.
  const bool is_double = x.dtype() == DType::F64;
  const double shift = is_double ? 0x1.8p52 : 0x1.8p23;
  const Tensor offset = zero ? cast(zero, x.dtype()) : constant(x, 0);
  const Tensor low = least - offset;
  const Tensor high = most - offset;
  const Tensor raised = where(x > low, x, low);
  const auto bits_of = [&](const Tensor& y) { return prim::bitcast(y, is_double ? DType::I64 : DType::I32); };
  return cast(bits_of(where(raised < high, raised, high) + shift) - bits_of(shift - offset), dtype);
}

Tensor round_saturating(const Tensor& x, const Tensor& zero, DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 2) throw UsageError("cannot quantize to {}", dtype);
  return round_saturating(x, zero, dtype, Scalar::lowest(dtype).to_double(), Scalar::highest(dtype).to_double());
}

Tensor centre(const Tensor& q, const Tensor& zero) {
  if (zero && zero.dtype() != q.dtype()) throw UsageError("the zero point {} lacks the type of {}", zero, q);
  if (size_of(q.dtype()) > 4) throw UsageError("{} is too wide for a quantized value", q);
  const DType wide = is_float(q.dtype()) ? DType::F32 : DType::I32;
  return zero ? cast(q, wide) - cast(zero, wide) : cast(q, wide);
}

Tensor unpack_bits(const Tensor& bytes, int bits, Size count) {
  const int each = 8 / bits;
  if (bytes.dtype() != DType::U8 || bytes.rank() == 0 || bytes.dim(-1) * each < count)
    throw UsageError("{} does not hold rows of {} codes of {} bits", bytes, count, bits);
  if (each == 1) return slice(bytes, -1, 0, count);
  const Tensor shifted =
      binary(Op::Shr, unsqueeze(bytes, bytes.rank()), cast(prim::iota(DType::I32, {each}) * bits, DType::U8));
  return slice(flatten_from(shifted & constant(bytes, (1 << bits) - 1), bytes.rank() - 1), -1, 0, count);
}

Tensor repeat_blocks(const Tensor& x, int dim, int64_t block, Size count) {
  Shape shape = x.shape();
  Shape blocks = shape;
  blocks.insert(blocks.begin() + dim + 1, block);
  shape[dim] *= block;
  return slice(reshape(expand(unsqueeze(x, dim + 1), blocks), std::move(shape)), dim, 0, count);
}

Quantized quantize_dynamically(const Tensor& x) {
  const Tensor nought = constant(x, 0);
  const Tensor least = minimum(reduce(Aggregate::Min, x, row_major(x.rank()), false), nought);
  const Tensor most = maximum(reduce(Aggregate::Max, x, row_major(x.rank()), false), nought);
  const Tensor scale = where(equal(least, most), constant(x, 1), (most - least) / 255.0);
  const Tensor zero = round_saturating(-least / scale, {}, DType::U8);
  return {round_saturating(x / scale, zero, DType::U8), scale, zero};
}

}  // namespace tenun::ops
