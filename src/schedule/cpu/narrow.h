#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// Whether a nest is a row of small matmuls whose results lie side by side, as those of a convolution in groups of a
/// few channels do. Each element of the first factor then meets one short vector, which does not pay for a copy.
bool is_narrow_matmul(const Nest& nest, const Target& target);

/// A schedule for `write_stream`, which takes all groups of a few rows before the next rows.
Schedule choose_narrow_schedule(const Nest& nest, const Target& target);

}  // namespace tenun::cpu
