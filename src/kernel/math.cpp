#include "kernel/math.h"

#include "kernel/math/exponential.h"
#include "kernel/math/logarithm.h"
#include "kernel/math/trigonometric.h"
#include "platform/error.h"

namespace tenun::kernel {

Value transcendental(Op op, std::span<const Value> operands) {
  const Value x = operands.front();
  switch (op) {
    case Op::Exp: return math::exp(x);
    case Op::Expm1: return math::expm1(x);
    case Op::Tanh: return math::tanh(x);
    case Op::Erf: return math::erf(x);
    case Op::Log: return math::log(x);
    case Op::Log1p: return math::log1p(x);
    case Op::Pow: return math::pow(x, operands.back());
    case Op::Sin: return math::sin(x);
    case Op::Cos: return math::cos(x);
    default: throw InternalError("{} has no expansion", op);
  }
}

}  // namespace tenun::kernel
