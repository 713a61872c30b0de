#pragma once

#include "schedule/schedule.h"

namespace tenun::gpu {

/// The schedule of a reduction or a matrix product whose first factor is a function of other matrix products, as in
/// attention. For each block of the reduced axes, a task computes those products, leaves the factor in shared memory,
/// and aggregates it from there. So the scores never reach the device's memory.
/// Empty if the target has too little shared memory.
std::vector<Schedule> chain_schedules(const Nest& nest, const Target& target);
kernel::Kernel write_chain(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::gpu
