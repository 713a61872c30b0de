#include "graph/evaluate.h"

#include <bit>
#include <cmath>

#include "platform/error.h"

namespace tenun {
namespace {

uint64_t threefry(uint64_t key, uint64_t counter) {
  std::array keys = {static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32), kThreefryParity};
  keys[2] ^= keys[0] ^ keys[1];
  uint32_t low = static_cast<uint32_t>(counter) + keys[0];
  uint32_t high = static_cast<uint32_t>(counter >> 32) + keys[1];
  for (int round = 0; round < kThreefryRounds; ++round) {
    low += high;
    high = std::rotl(high, kThreefryRotations[round % 8]) ^ low;
    if (round % 4 == 3) {
      const uint32_t injection = round / 4 + 1;
      low += keys[injection % 3];
      high += keys[(injection + 1) % 3] + injection;
    }
  }
  return uint64_t{high} << 32 | low;
}

template <typename T>
bool compare(Op op, T a, T b) {
  switch (op) {
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    default: return a <= b;
  }
}

double evaluate_float(Op op, double a, double b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Max: return b > a || std::isnan(b) ? b : a;
    case Op::Min: return b < a || std::isnan(b) ? b : a;
    default: throw InternalError("evaluate: {} on floats", op);
  }
}

/// T is int64_t or uint64_t. The result is wrapped to the element type by the caller.
template <typename T>
uint64_t evaluate_integer(Op op, T a, T b, uint64_t width) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool negative = std::is_signed_v<T> && x >> 63 != 0;
  const bool by_minus_one = std::is_signed_v<T> && ~y == 0;
  switch (op) {
    case Op::Neg: return -x;
    case Op::Abs: return negative ? -x : x;
    case Op::Not: return ~x;
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div:
      if (by_minus_one) return -x;
      return b == 0 ? 0 : a / b;
    case Op::Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case Op::Max: return b > a ? y : x;
    case Op::Min: return b < a ? y : x;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::Shl: return y < width ? x << y : 0;
    case Op::Shr:
      if (y < width) return a >> y;
      return negative ? ~uint64_t{0} : 0;
    case Op::Random: return threefry(x, y);
    default: throw InternalError("evaluate: {} on integers", op);
  }
}

}  // namespace

Scalar evaluate(Op op, DType result, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (op == Op::Cast) return cast(a, result);
  if (op == Op::Bitcast) return {result, a.bits};
  if (op == Op::Select) return a.bits != 0 ? operands[1] : b;
  if (op == Op::Not && result == DType::Bool) return {result, a.bits ^ 1};
  if (is_float(a.dtype)) {
    if (is_comparison(op)) return {result, compare(op, a.to_double(), b.to_double()) ? 1U : 0U};
    return Scalar::from_double(result, evaluate_float(op, a.to_double(), b.to_double()));
  }
  const auto on = [&](auto x, auto y) {
    if (is_comparison(op)) return Scalar{result, compare(op, x, y) ? 1U : 0U};
    return Scalar::from_integer(result, static_cast<int64_t>(evaluate_integer(op, x, y, 8 * size_of(result))));
  };
  return is_signed_integer(a.dtype) ? on(a.to_integer(), b.to_integer()) : on(a.bits, b.bits);
}

}  // namespace tenun
