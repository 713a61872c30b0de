// Arithmetic that says whether its result fits. `result` is of no use when it does not.

#pragma once

#include <cstdint>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#endif

namespace tenun {

[[nodiscard]] inline bool add_overflows(int64_t a, int64_t b, int64_t& result) {
  result = static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  return (result < a) != (b < 0);
}

[[nodiscard]] inline bool subtract_overflows(int64_t a, int64_t b, int64_t& result) {
  result = static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
  return (result > a) != (b < 0);
}

[[nodiscard]] inline bool multiply_overflows(int64_t a, int64_t b, int64_t& result) {
#if defined(_MSC_VER) && !defined(__clang__)
  result = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  return __mulh(a, b) != result >> 63;
#else
  return __builtin_mul_overflow(a, b, &result);
#endif
}

}  // namespace tenun
