#pragma once

#include <span>

#include "graph/op.h"

namespace tenun {

/// Defines the elementwise primitives, for constant folding and for the reference device. None of them traps:
///  - Integers wrap. Div truncates and Rem takes the dividend's sign; both give 0 for an integer divisor of 0.
///  - A shift by a negative count, or by the width or more, shifts every bit out.
///  - Max and Min give NaN if either operand is NaN, and the first operand on a tie. Round goes to the even neighbour.
///  - Random(key, counter) is Threefry-2x32 with 20 rounds, the low half of each U64 being the first word.
Scalar evaluate(Op op, DType result, std::span<const Scalar> operands);

inline constexpr uint32_t kThreefryParity = 0x1BD11BDA;
inline constexpr std::array kThreefryRotations = {13, 15, 26, 6, 17, 29, 16, 24};
inline constexpr int kThreefryRounds = 20;

}  // namespace tenun
