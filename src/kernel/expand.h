#pragma once

#include <span>

#include "kernel/builder.h"

namespace tenun::kernel {

/// An elementwise primitive other than a cast, in native instructions, with the edge cases of graph/evaluate.h.
Value expand(Op op, std::span<const Value> operands);

/// A cast between two different types in native instructions, with the edge cases of graph/scalar.h.
Value expand_cast(Value value, DType to);

}  // namespace tenun::kernel
