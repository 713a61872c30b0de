#pragma once

#include "schedule/schedule.h"

namespace tenun::gpu {

/// The schedule of a reduction or a matmul whose first factor is a function of other matmuls, as in
/// attention. For each block of the reduced axes, a task computes those matmuls, leaves the factor in shared memory,
/// and aggregates it from there. So the scores never reach the device's memory.
/// Empty if the target has too little shared memory.
std::vector<Schedule> nested_reduction_schedules(const Nest& nest, const Target& target);
kernel::Kernel write_nested_reduction(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::gpu
