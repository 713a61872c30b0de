#include "kernel/math.h"

#include "platform/error.h"

namespace tenun::kernel {

Value transcendental(Op op, std::span<const Value> /*operands*/) { throw InternalError("{} has no expansion", op); }

}  // namespace tenun::kernel
