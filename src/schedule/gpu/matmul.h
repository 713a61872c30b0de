#pragma once

#include "schedule/schedule.h"

namespace tenun::gpu {

/// The schedule of matmuls and convolutions. A task owns a block of rows and columns, and its threads copy both
/// factors into shared memory one block of the reduced axes at a time. Each thread keeps a part of the sums in
/// registers, or each subgroup does in its matrix units. The epilogue runs on the sums where they are.
std::vector<Schedule> matmul_schedules(const Nest& nest, const Target& target);
kernel::Kernel write_matmul(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::gpu
