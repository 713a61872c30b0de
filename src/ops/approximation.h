#pragma once

#include "ops/arithmetic.h"

/// What the formulas of elementary and special functions share. All of it takes F32 or F64.
namespace tenun::ops {

/// From here on, one is lost beside the square of a number, and beside its exponential.
inline constexpr double kLarge = 0x1p27;
inline constexpr double kLargeExponent = 20;

inline bool is_double(const Tensor& x) { return x.dtype() == DType::F64; }
inline Tensor is_below(const Tensor& x, double limit) { return x < constant(x, limit); }

/// `1 + ratio(1) * x * (1 + ratio(2) * x * (...))`, which needs no coefficient out of the type's range.
Tensor series(const Tensor& x, int terms, const auto& ratio) {
  Tensor total = constant(x, 1);
  for (int term = terms; term > 0; --term) total = total * x * ratio(term) + 1;
  return total;
}

}  // namespace tenun::ops
