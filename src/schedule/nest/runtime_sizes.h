#pragma once

#include "kernel/target.h"
#include "schedule/nest/nest.h"

namespace tenun {

bool has_symbolic_sizes(const Nest& nest);

/// Replaces the nest's symbolic sizes by loads from one more array, of I64, and returns what that must hold. Extents
/// become guarded bounds: far ones on a CPU, whose loops end where they must, and the next power of two on a GPU, which
/// masks the rest. Where the target cannot run such a nest, the sizes are specialised instead, and nothing is returned.
Sizes load_sizes_at_run_time(Nest& nest, const Target& target);

}  // namespace tenun
