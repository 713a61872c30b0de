#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// The schedule of every nest that is no matmul: elementwise work, copies, scatters, scans, reductions and
/// windows. Operands stream from memory through registers, in vectors along the axis on which they lie side by side.
Schedule choose_stream_schedule(const Nest& nest, const Target& target);
kernel::Kernel write_stream(const Nest& nest, const Schedule& schedule, const Target& target);

/// How many of `points` one task takes, if each costs this many scalar operations.
int64_t points_a_task(int64_t points, int64_t work_a_point, const Target& target);

}  // namespace tenun::cpu
