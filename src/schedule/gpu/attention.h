#pragma once

#include "schedule/schedule.h"

namespace tenun::gpu {

/// The schedule of attention, or of one of its gradients. A task owns a block of the result's rows, and walks the other
/// side in blocks, but for those that a causal mask hides. The products of a block become weights in shared memory,
/// which are the first factor of the sum's matmul. The softmax is online. Only a matrix unit's sums cannot be rescaled
/// row by row, so with one the maxima are found in a sweep of their own.
std::vector<Schedule> attention_schedules(const Nest& nest, const Target& target);
kernel::Kernel write_attention(const Nest& nest, const Schedule& schedule, const Target& target);

/// Whether there is a schedule for any such nest that computes in this type.
bool can_schedule_attention(DType accumulator, const Target& target);

}  // namespace tenun::gpu
