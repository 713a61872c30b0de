#pragma once

#include "schedule/schedule.h"

namespace tenun::gpu {

/// The schedule of a scan. Where its axis is the innermost, a team of threads takes it a chunk at a time, and doubles
/// the reach of each thread's total in every round. Otherwise each thread walks it alone.
std::vector<Schedule> scan_schedules(const Nest& nest, const Target& target);
kernel::Kernel write_scan(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::gpu
