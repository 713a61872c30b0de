#pragma once

#include <string_view>

namespace tenun {

/// IEEE 754's division and square root of F32. Vulkan lets its own be a few units in the last place off, so that a
/// whole quotient may truncate to the number below, and gives up on extreme divisors. These take the hardware's result
/// on the significands as a guess, and mend it by the remainder, which is small enough to survive wrapping at 32 bits.
inline constexpr std::string_view kGlslRounding = R"(
const uint kInfinity = 0x7f800000u;
const uint kNan = 0x7fc00000u;

// A significand of 24 bits and a biased exponent, which is below 1 for a subnormal number.
uint split(uint size, out int exponent) {
  int shift = 23 - clamp(findMSB(size), 0, 23);
  exponent = max(int(size >> 23), 1) - shift;
  return ((size << shift) & 0x7fffffu) | 0x800000u;
}

float exact_divide(float a, float b) {
  uint x = floatBitsToUint(a) & 0x7fffffffu;
  uint y = floatBitsToUint(b) & 0x7fffffffu;
  int above, below;
  uint dividend = split(x, above);
  uint divisor = split(y, below);
  int doubled = int(dividend < divisor);
  dividend <<= doubled;
  int exponent = above - doubled - below + 127;

  // The quotient has 25 bits.
  float inverse = 1.0 / float(divisor);
  uint quotient = uint(float(dividend) * inverse * 16777216.0);
  quotient += uint(int(roundEven(float(int((dividend << 24) - quotient * divisor)) * inverse)));
  int rest = int((dividend << 24) - quotient * divisor);
  quotient -= uint(rest < 0);

  int dropped = clamp(2 - exponent, 1, 27);
  uint kept = quotient >> dropped;
  uint tail = ((quotient - (kept << dropped)) << 1) | uint(rest != 0);
  kept += uint(tail + (kept & 1u) > 1u << dropped);
  uint size = min((uint(clamp(exponent, 1, 255) - 1) << 23) + kept, kInfinity);

  bool vanishes = x == 0u || y == kInfinity;
  bool overflows = y == 0u || x == kInfinity;
  size = vanishes ? 0u : size;
  size = overflows ? kInfinity : size;
  size = max(x, y) > kInfinity || (vanishes && overflows) ? kNan : size;
  return uintBitsToFloat(size | ((floatBitsToUint(a) ^ floatBitsToUint(b)) & 0x80000000u));
}

float exact_sqrt(float a) {
  uint x = floatBitsToUint(a);
  int exponent;
  uint significand = split(x & 0x7fffffffu, exponent);
  int shift = 24 - (exponent & 1);

  // The root has 24 bits.
  float guess = sqrt(float(significand) * float(1u << shift));
  uint root = uint(guess);
  root += uint(int(roundEven(float(int((significand << shift) - root * root)) * 0.5 / guess)));
  int rest = int((significand << shift) - root * root);
  root += uint(rest > int(root)) - uint(rest <= -int(root));

  uint size = (uint((exponent + 148 - shift) >> 1) << 23) + root;
  size = x > kInfinity ? kNan : size;
  return uintBitsToFloat(x << 1 == 0u || x == kInfinity ? x : size);
}

)";

}  // namespace tenun
