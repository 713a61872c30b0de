#pragma once

#include "kernel/builder.h"

namespace tenun::kernel::math {

/// Exactly `fmod`, for targets that have no such instruction. It uses integers no wider than its operands, and one
/// loop, which runs at most 8 times for F32 and 47 times for F64, and not at all for a quotient below 256.
Value remainder(Value x, Value y);

/// Exactly `fmod`, for a CPU that `has_fma`. Only a vector with a huge quotient or a special operand calls the C
/// library.
Value remainder_by_fma(Value x, Value y);

}  // namespace tenun::kernel::math
