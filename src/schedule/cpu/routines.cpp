#include "schedule/cpu/routines.h"

#include "platform/error.h"
#include "schedule/cpu/routines/algorithms.h"

namespace tenun::cpu {

kernel::Kernel write_routine(const Nest& nest, const Target& target) {
  RoutineWriter writer(nest, target);
  switch (writer.routine().function) {
    case Composite::Function::Lu: return writer.write(factor_lu);
    case Composite::Function::Cholesky: return writer.write(factor_cholesky);
    case Composite::Function::Qr: return writer.write(factor_qr);
    case Composite::Function::Solve: return writer.write(solve_in_stages);
    case Composite::Function::Reflect: return writer.write(apply_reflections);
    default: throw InternalError("{} is no matrix routine", writer.routine().function);
  }
}

}  // namespace tenun::cpu
