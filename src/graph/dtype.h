#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tenun {

/// Element types. F16 and BF16 are stored, moved and cast, but arithmetic on them is done in F32.
/// A Bool is one byte that holds 0 or 1.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

inline constexpr std::array kDTypes = {DType::Bool, DType::I8,  DType::I16, DType::I32, DType::I64,
                                       DType::U8,   DType::U16, DType::U32, DType::U64, DType::F16,
                                       DType::BF16, DType::F32, DType::F64};

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::U64; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }

/// The size of one element in bytes.
constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, kDTypes.size()> kSizes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

/// The type in which arithmetic on `dtype` is done.
constexpr DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

/// Whether a sum of products of the type `accumulator` may have a factor of this narrower one.
constexpr bool is_narrow_factor(DType dtype, DType accumulator) {
  const bool is_byte = dtype == DType::I8 || dtype == DType::U8;
  return (is_half(dtype) && accumulator == DType::F32) || (is_byte && accumulator == DType::I32);
}

constexpr std::string_view to_text(DType dtype) {
  constexpr std::array<std::string_view, kDTypes.size()> kNames = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                                                   "u32",  "u64", "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace tenun
