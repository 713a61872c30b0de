#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "ptx.h"

namespace tenun::test::ptx {
namespace {

using Kind = Type::Kind;
using Sources = std::array<uint64_t, 4>;
__extension__ using Huge = __int128;

[[noreturn]] void unknown(const Instruction& instruction) {
  throw std::runtime_error("unknown instruction " + instruction.text);
}

Huge integer(Type type, uint64_t bits) {
  return type.kind == Kind::Signed ? Huge{static_cast<int64_t>(type.extend(bits))} : Huge{type.extend(bits)};
}

double real(Type type, uint64_t bits) {
  if (type.bits == 16) return widen(bits, false);
  return type.bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
}

/// The hardware has one NaN of 32 bits.
uint64_t bits_of(float value) { return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value); }
uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }

/// Of the nearest float16.
uint64_t half_bits_of(double value) {
  constexpr int kInfinity = 0x7c00;
  if (std::isnan(value)) return 0x7fff;
  const double size = std::min(std::abs(value), 0x1p16);
  const int exponent = std::ilogb(std::max(size, 0x1p-14));
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return (std::signbit(value) ? 0x8000 : 0) | std::min(1024 * (exponent + 14) + significand, kInfinity);
}

uint64_t low_bits(uint64_t count) { return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1; }

template <typename Number>
bool compare(const Instruction& instruction, Number a, Number b, bool unordered) {
  using enum Modifier;
  switch (static_cast<Modifier>(std::countr_zero(instruction.modifiers))) {
    case Eq: return a == b;
    case Ne: return !unordered && a != b;
    case Lo:
    case Lt: return a < b;
    case Ls:
    case Le: return a <= b;
    case Hi:
    case Gt: return a > b;
    case Hs:
    case Ge: return a >= b;
    case Equ: return unordered || a == b;
    case Neu: return a != b;
    case Ltu: return unordered || a < b;
    case Leu: return unordered || a <= b;
    case Gtu: return unordered || a > b;
    case Geu: return unordered || a >= b;
    case Num: return !unordered;
    case Nan: return unordered;
    default: unknown(instruction);
  }
}

uint64_t convert(const Instruction& instruction, uint64_t bits) {
  const Type to = instruction.type;
  const Type from = instruction.source_type;
  const auto as_float = [&](auto value) {
    if (to.bits == 16) return half_bits_of(static_cast<double>(value));
    return to.bits == 32 ? bits_of(static_cast<float>(value)) : bits_of(static_cast<double>(value));
  };
  if (from.kind != Kind::Float) {
    return to.kind == Kind::Float ? as_float(integer(from, bits)) : to.extend(from.extend(bits));
  }
  double value = real(from, bits);
  if (to.kind == Kind::Tensor) {
    if (!instruction.has(Modifier::Rna)) unknown(instruction);
    return std::isnan(value) ? 0x7fffe000 : (bits + 0x1000) & 0xffffe000;
  }
  if (instruction.has(Modifier::Rni)) value = std::nearbyint(value);
  if (instruction.has(Modifier::Rzi)) value = std::trunc(value);
  if (instruction.has(Modifier::Rmi)) value = std::floor(value);
  if (instruction.has(Modifier::Rpi)) value = std::ceil(value);
  if (to.kind == Kind::Float) return as_float(value);
  if (std::isnan(value)) return 0;
  const Huge most = low_bits(to.bits - (to.kind == Kind::Signed ? 1 : 0));
  return std::clamp<Huge>(std::clamp(value, -0x1p64, 0x1p64), to.kind == Kind::Signed ? -most - 1 : 0, most);
}

template <typename Float>
uint64_t compute_float(const Instruction& instruction, const Sources& sources) {
  const Float a = real(instruction.type, sources[0]);
  const Float b = real(instruction.type, sources[1]);
  switch (instruction.code) {
    case Code::Add: return bits_of(a + b);
    case Code::Sub: return bits_of(a - b);
    case Code::Mul: return bits_of(a * b);
    case Code::Fma: return bits_of(std::fma(a, b, static_cast<Float>(real(instruction.type, sources[2]))));
    case Code::Div: return bits_of(a / b);
    case Code::Rcp: return bits_of(1 / a);
    case Code::Sqrt: return bits_of(std::sqrt(a));
    case Code::Neg: return bits_of(-a);
    case Code::Abs: return bits_of(std::abs(a));
    case Code::Min: return bits_of(a == b ? (std::signbit(a) ? a : b) : std::isnan(a) || b < a ? b : a);
    case Code::Max: return bits_of(a == b ? (std::signbit(a) ? b : a) : std::isnan(a) || b > a ? b : a);
    case Code::Copysign: return bits_of(std::copysign(b, a));
    case Code::Setp: return compare(instruction, a, b, std::isunordered(a, b));
    default: unknown(instruction);
  }
}

uint64_t multiply(const Instruction& instruction, Huge a, Huge b) {
  __extension__ const auto product = static_cast<unsigned __int128>(a) * b;
  return instruction.has(Modifier::Hi) ? product >> instruction.type.bits : product;
}

uint64_t extract_field(Type type, uint64_t bits, uint64_t position, uint64_t length) {
  if (length == 0) return 0;
  const uint64_t shifted = integer(type, bits) >> std::min<uint64_t>(position, 64);
  return Type{type.kind, static_cast<int>(std::min<uint64_t>(length, 64))}.extend(shifted);
}

uint64_t permute(uint64_t bytes, uint64_t selectors) {
  uint64_t result = 0;
  for (int place = 0; place < 4; ++place, selectors >>= 4) {
    const uint64_t byte = bytes >> (8 * (selectors & 7)) & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * place);
  }
  return result;
}

uint64_t compute_integer(const Instruction& instruction, const Sources& sources) {
  const Type type = instruction.type;
  const Huge a = integer(type, sources[0]);
  const Huge b = integer(type, sources[1]);
  const uint64_t shift = std::min<uint32_t>(sources[1], type.bits);
  const uint64_t joined = sources[1] << 32 | static_cast<uint32_t>(sources[0]);
  switch (instruction.code) {
    case Code::Add: return a + b;
    case Code::Sub: return a - b;
    case Code::Mul: return multiply(instruction, a, b);
    case Code::Mad: return multiply(instruction, a, b) + sources[2];
    case Code::Div: return b == 0 ? -1 : a / b;
    case Code::Rem: return b == 0 ? -1 : a % b;
    case Code::Neg: return -a;
    case Code::Abs: return a < 0 ? -a : a;
    case Code::Min: return std::min(a, b);
    case Code::Max: return std::max(a, b);
    case Code::And: return a & b;
    case Code::Or: return a | b;
    case Code::Xor: return a ^ b;
    case Code::Not: return ~a;
    case Code::Shl: return shift == 64 ? 0 : sources[0] << shift;
    case Code::Shr: return a >> shift;
    case Code::Shf: {
      const uint32_t count = instruction.has(Modifier::Wrap) ? sources[2] & 31 : std::min<uint32_t>(sources[2], 32);
      return instruction.has(Modifier::L) ? joined << count >> 32 : joined >> count;
    }
    case Code::Bfe: return extract_field(type, sources[0], sources[1] & 0xff, sources[2] & 0xff);
    case Code::Bfi: {
      const uint64_t position = sources[2] & 0xff;
      if (position >= 64) return b;
      const uint64_t field = low_bits(sources[3] & 0xff) << position;
      return (sources[1] & ~field) | (sources[0] << position & field);
    }
    case Code::Prmt: return permute(joined, sources[2]);
    case Code::Setp: return compare(instruction, a, b, false);
    default: unknown(instruction);
  }
}

/// Also packs registers into one, and takes one apart.
void move(const Instruction& instruction, uint64_t* registers) {
  const std::vector<int>& operands = instruction.operands;
  const size_t parts = operands.size() - 1;
  const size_t bits = instruction.type.bits / parts;
  uint64_t whole = instruction.first_width > 1 ? registers[operands.back()] : 0;
  for (size_t part = 0; part < parts; ++part) {
    if (instruction.first_width > 1) {
      registers[operands[part]] = whole >> (part * bits) & low_bits(bits);
    } else {
      whole |= (registers[operands[part + 1]] & low_bits(bits)) << (part * bits);
    }
  }
  if (instruction.first_width == 1) registers[operands[0]] = whole;
}

}  // namespace

float widen(uint16_t half, bool brain) {
  if (brain) return std::bit_cast<float>(uint32_t{half} << 16);
  const int exponent = half >> 10 & 31;
  const int fraction = half & 1023;
  float size = std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (half & 0x8000) != 0 ? -size : size;
}

void compute(const Instruction& instruction, uint64_t* registers) {
  // Generic addresses are known only for local memory, where they equal its own.
  if (instruction.code == Code::Cvta && !instruction.has(Modifier::Local)) unknown(instruction);
  if (instruction.code <= Code::Cvta) return move(instruction, registers);
  Sources sources = {};
  for (size_t place = 1; place < instruction.operands.size(); ++place) {
    sources.at(place - 1) = registers[instruction.operands[place]];
  }
  uint64_t& result = registers[instruction.operands[0]];
  const Type type = instruction.type;
  if (instruction.code == Code::Selp) {
    result = (sources[2] & 1) != 0 ? sources[0] : sources[1];
  } else if (instruction.code == Code::Cvt) {
    result = convert(instruction, sources[0]);
  } else if (type.kind == Kind::Float) {
    if (type.bits == 16) unknown(instruction);
    result = type.bits == 32 ? compute_float<float>(instruction, sources) : compute_float<double>(instruction, sources);
  } else if (type.paired) {
    const uint64_t high = compute_integer(instruction, {sources[0] >> 16, sources[1] >> 16});
    result = high << 16 | (compute_integer(instruction, sources) & 0xffff);
  } else {
    result = compute_integer(instruction, sources);
  }
}

}  // namespace tenun::test::ptx
