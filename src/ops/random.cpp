#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

Tensor word(uint64_t bits) { return prim::parameter({DType::U64, bits}); }
Tensor shift_right(const Tensor& bits, int count) { return binary(Op::Shr, bits, constant(bits, count)); }

Tensor random_bits(const RandomStream& stream, const Shape& shape) {
  const Tensor position = cast(prim::iota(DType::I64, shape), DType::U64);
  const Tensor counter = position + (stream.offset ? word(stream.counter) + stream.offset : word(stream.counter));
  return binary(Op::Random, word(stream.seed), counter);
}

/// A multiple of the float's precision in [0, 1), from the leading bits of a U32 or U64.
Tensor to_unit(const Tensor& bits, DType dtype) {
  const int digits = dtype == DType::F64 ? 53 : 24;
  const Tensor leading = shift_right(bits, static_cast<int>(size_of(bits.dtype())) * 8 - digits);
  return cast(cast(leading, dtype == DType::F64 ? DType::I64 : DType::I32), dtype) * std::ldexp(1.0, -digits);
}

Tensor random_unit(const RandomStream& stream, const ValueType& type) {
  return to_unit(random_bits(stream, type.shape), arithmetic_type(type.dtype));
}

}  // namespace

Tensor random_uniform(const RandomStream& stream, const ValueType& type, double least, double limit) {
  const Tensor unit = random_unit(stream, type);
  const Tensor first = parameter(unit, least);
  const Tensor drawn = cast(first + unit * parameter(unit, limit - least), type.dtype);
  // Rounding can reach the limit, which is left out.
  const Tensor is_inside = widen(drawn) < widen(parameter(drawn, limit));
  return where(is_inside, drawn, cast(first, type.dtype));
}

Tensor random_normal(const RandomStream& stream, const ValueType& type, double mean, double deviation) {
  // Box and Muller's transform takes two uniform draws. Two of F32 fit into one counter's bits, and the second of F64
  // comes from the half of the stream that counting never reaches.
  constexpr uint64_t kFarHalf = uint64_t{1} << 63;
  const DType dtype = arithmetic_type(type.dtype);
  const Tensor bits = random_bits(stream, type.shape);
  const Tensor other_bits = dtype == DType::F64
                                ? random_bits({stream.seed, stream.counter + kFarHalf, stream.offset}, type.shape)
                                : cast(bits, DType::U32);
  const Tensor radius = sqrt(log(1.0 - to_unit(bits, dtype)) * -2.0);
  const Tensor standard = radius * prim::unary(Op::Cos, to_unit(other_bits, dtype) * (2 * std::numbers::pi));
  const Tensor spread = standard * parameter(standard, deviation);
  return cast(spread + parameter(standard, mean), type.dtype);
}

Tensor random_exponential(const RandomStream& stream, const ValueType& type, double rate) {
  const Tensor unit = random_unit(stream, type);
  // Samplers divide by these draws, so the lowest step gives its middle in place of zero.
  const Tensor positive = maximum(unit, constant(unit, unit.dtype() == DType::F64 ? 0x1p-54 : 0x1p-25));
  const Tensor standard = -prim::unary(Op::Log1p, -positive);
  return cast(standard / parameter(unit, rate), type.dtype);
}

Tensor random_integers(const RandomStream& stream, const ValueType& type, int64_t least, uint64_t count) {
  const Tensor bits = random_bits(stream, type.shape);
  const Tensor above_least = binary(Op::Rem, bits, word(count));
  return cast(cast(above_least + word(least), DType::I64), type.dtype);
}

Tensor random_bools(const RandomStream& stream, const Shape& shape, double probability) {
  const Tensor unit = random_unit(stream, {DType::F32, shape});
  return unit < parameter(unit, probability);
}

Tensor random_bools(const RandomStream& stream, const Shape& shape, const Tensor& probability) {
  const Tensor wide = widen(probability);
  const UsageError failure("this value comes from an earlier bernoulli with a probability outside 0 to 1");
  const Tensor is_valid = (wide >= constant(wide, 0)) & (wide <= constant(wide, 1));
  const Tensor checked = expand(require_all(wide, is_valid, std::make_exception_ptr(failure)), shape);
  return random_unit(stream, checked.type()) < checked;
}

Tensor scale_kept(const Tensor& x, const Tensor& kept, double scale) {
  const Tensor wide = widen(x);
  const Tensor masked = wide * cast(kept, wide.dtype());
  return cast(masked * parameter(wide, scale), x.dtype());
}

}  // namespace tenun::ops
