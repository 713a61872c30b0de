#pragma once

#include <span>
#include <vector>

#include "graph/op.h"
#include "graph/scalar.h"

namespace tenun {

/// The longest row that may get I32 positions. It leaves room for padding and for sums of two positions.
inline constexpr int64_t kLongestI32Sort = INT32_MAX / 4;

inline DType float_key_type(DType dtype) { return dtype == DType::F64 ? DType::I64 : DType::I32; }

/// Integers that compare as floats are sorted, even on a device that takes subnormal numbers for zero. A key is the
/// magnitude with its sign, so a half type's has only 16 bits. `bits` are the floats' own, sign-extended to the keys'
/// type. The functions build primitives, on tensors or in a pass.
template <typename Value>
Value float_key(DType dtype, const Value& bits, const auto& constant, const auto& binary, const auto& select) {
  const auto number = [&](uint64_t value) { return constant(Scalar{float_key_type(dtype), value}); };
  const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
  const Value magnitude = binary(Op::And, bits, number(sign - 1));
  const Value nan = number(Scalar::highest(dtype).bits + 1);
  const Value zero = number(0);
  const Value key = select(binary(Op::Lt, bits, zero), binary(Op::Sub, zero, magnitude), magnitude);
  return select(binary(Op::Le, nan, magnitude), nan, key);
}

/// Defines a row of the primitive `sort`, for the reference device and for check mode.
std::vector<int64_t> sorted_positions(std::span<const Scalar> row, bool descending, int64_t first, int64_t count);

}  // namespace tenun
