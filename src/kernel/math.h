#pragma once

#include <span>

#include "kernel/builder.h"

namespace tenun::kernel {

/// Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf or Pow on F32 or F64, in native instructions, so that every device
/// computes them alike and none needs a mathematics library.
Value transcendental(Op op, std::span<const Value> operands);

}  // namespace tenun::kernel
