#pragma once

#include "kernel/builder.h"

namespace tenun::kernel::math {

/// Both reduce an angle of any size exactly, in F64 and U64 also when it is an F32.
Value sin(Value x);
Value cos(Value x);

}  // namespace tenun::kernel::math
