#pragma once

#include "kernel/builder.h"

namespace tenun::kernel::math {

Value log(Value x);
Value log1p(Value x);
/// F32 operands are raised in F64.
Value pow(Value x, Value y);

}  // namespace tenun::kernel::math
