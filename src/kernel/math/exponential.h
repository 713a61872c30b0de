#pragma once

#include "kernel/builder.h"

namespace tenun::kernel::math {

/// e to the power of `x + tail`, where the optional `tail` is finite and far below 1 in size.
Value exp(Value x, Value tail = {});
Value expm1(Value x);
Value tanh(Value x);
Value erf(Value x);

}  // namespace tenun::kernel::math
