#pragma once

#include "schedule/nest/nest.h"

namespace tenun::cpu {

/// The kernel of a nest with a `Routine`.
kernel::Kernel write_routine(const Nest& nest, const Target& target);

}  // namespace tenun::cpu
