#pragma once

#include "schedule/schedule.h"

namespace tenun::gpu {

/// The schedule of every nest that is no matmul. A thread takes one point, or one aligned vector of them, and
/// neighbouring threads take neighbours in memory. Where there are too few points, or where the operands lie along the
/// reduced axes, several threads share a point. The parts of a scatter's result each belong to one thread, which meets
/// the values in order, so no result depends on timing and no atomics are needed.
std::vector<Schedule> stream_schedules(const Nest& nest, const Target& target);
kernel::Kernel write_stream(const Nest& nest, const Schedule& schedule, const Target& target);

/// The terms that choose where a scatter stores.
std::vector<Index::Atom> scattered_by(const Nest& nest);

}  // namespace tenun::gpu
