#include "ops/tf32_scope.h"

namespace tenun::ops {

bool& Tf32Scope::current() {
  thread_local bool allows = false;
  return allows;
}

}  // namespace tenun::ops
