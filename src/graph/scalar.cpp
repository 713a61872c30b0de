#include "graph/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "platform/text.h"

namespace tenun {
namespace {

static_assert(std::endian::native == std::endian::little);

uint64_t all_bits(DType dtype) { return ~uint64_t{0} >> (64 - 8 * size_of(dtype)); }

double f16_to_double(uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10) & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? HUGE_VAL : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint64_t float_to_f16(float value) {
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::abs(value) >= 65520) return sign | 0x7c00;
  const int exponent = value == 0 ? -14 : std::max(std::ilogb(value), -14);
  // The leading one of a normal number carries into the exponent field, as does rounding up.
  const auto significand = static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent)));
  return sign | ((static_cast<uint64_t>(exponent + 14) << 10) + significand);
}

uint64_t float_to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

Scalar from_float(DType dtype, float value) {
  if (dtype == DType::F16) return {dtype, float_to_f16(value)};
  if (dtype == DType::BF16) return {dtype, float_to_bf16(value)};
  return {dtype, std::bit_cast<uint32_t>(value)};
}

template <typename Integer>
Scalar from_whole(DType dtype, Integer value) {
  if (dtype == DType::F64) return {dtype, std::bit_cast<uint64_t>(static_cast<double>(value))};
  if (is_float(dtype)) return from_float(dtype, static_cast<float>(value));
  if (dtype == DType::Bool) return {dtype, value != 0 ? 1U : 0U};
  return {dtype, static_cast<uint64_t>(value) & all_bits(dtype)};
}

}  // namespace

Scalar Scalar::from_double(DType dtype, double value) {
  if (dtype == DType::F64) return {dtype, std::bit_cast<uint64_t>(value)};
  if (is_float(dtype)) return from_float(dtype, static_cast<float>(value));
  if (dtype == DType::Bool) return {dtype, value != 0 ? 1U : 0U};
  if (dtype == DType::U64 && value >= 0x1p63 && value < 0x1p64) return {dtype, static_cast<uint64_t>(value)};
  const double limit = size_of(dtype) == 8 || dtype == DType::U32 ? 0x1p63 : 0x1p31;
  return from_integer(dtype, static_cast<int64_t>(std::abs(value) < limit ? value : -limit));
}

Scalar Scalar::from_integer(DType dtype, int64_t value) { return from_whole(dtype, value); }

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return from_double(dtype, -HUGE_VAL);
  return {dtype, is_signed_integer(dtype) ? all_bits(dtype) / 2 + 1 : 0};
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return from_double(dtype, HUGE_VAL);
  if (dtype == DType::Bool) return {dtype, 1};
  return {dtype, is_signed_integer(dtype) ? all_bits(dtype) / 2 : all_bits(dtype)};
}

Scalar Scalar::load(DType dtype, const std::byte* from) {
  Scalar value{dtype, 0};
  std::memcpy(&value.bits, from, size_of(dtype));
  return dtype == DType::Bool ? from_whole(dtype, value.bits) : value;
}

void Scalar::store(std::byte* to) const { std::memcpy(to, &bits, size_of(dtype)); }

double Scalar::to_double() const {
  switch (dtype) {
    case DType::F16: return f16_to_double(bits);
    case DType::BF16: return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
    case DType::F32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::F64: return std::bit_cast<double>(bits);
    case DType::U64: return static_cast<double>(bits);
    default: return static_cast<double>(to_integer());
  }
}

int64_t Scalar::to_integer() const {
  const int64_t spare = is_signed_integer(dtype) ? 64 - 8 * size_of(dtype) : 0;
  return static_cast<int64_t>(bits << spare) >> spare;
}

Scalar cast(Scalar value, DType to) {
  if (value.dtype == to) return value;
  if (is_float(value.dtype)) return Scalar::from_double(to, value.to_double());
  return value.dtype == DType::U64 ? from_whole(to, value.bits) : from_whole(to, value.to_integer());
}

std::string to_text(Scalar value) {
  if (value.dtype == DType::F64) return text("{}", value.to_double());
  if (is_float(value.dtype)) return text("{}", static_cast<float>(value.to_double()));
  return value.dtype == DType::U64 ? text("{}", value.bits) : text("{}", value.to_integer());
}

}  // namespace tenun
