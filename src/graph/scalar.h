#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "graph/dtype.h"

namespace tenun {

/// One element of any type. Two scalars are equal when their bits are, so -0.0 differs from 0.0.
struct Scalar {
  DType dtype = DType::F32;
  uint64_t bits = 0;  ///< The element's bytes, extended with zeros.

  /// `value` cast to `dtype`.
  static Scalar from_double(DType dtype, double value);
  static Scalar from_integer(DType dtype, int64_t value);
  /// The least and greatest values of a type, which for floats are the infinities.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  static Scalar load(DType dtype, const std::byte* from);
  void store(std::byte* to) const;

  double to_double() const;
  /// The value of a Bool or an integer. A U64 above the range of I64 wraps.
  int64_t to_integer() const;

  bool operator==(const Scalar&) const = default;
};

/// Defines the `cast` primitive. Integers wrap. A float loses its fraction on the way to an integer of 32 bits, or of
/// 64 bits for U32, I64 and U64; NaN and values out of that range give its least value, as on x86. Half types are
/// reached through F32.
Scalar cast(Scalar value, DType to);

std::string to_text(Scalar value);

}  // namespace tenun
