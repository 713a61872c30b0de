#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// The schedule of attention and its gradients. One side, the queries or the keys, is *resident*: a task transposes
/// some panels of it once, and they fill the lanes of all vectors. The other side is *streamed* past them in blocks.
/// For each panel and block, the products, the weights and the sums follow each other in scratch memory, and a pair
/// that a causal mask hides is skipped.
///
/// The keys are resident if some sum runs over the queries. If another runs over the keys, a task has all of them, and
/// adds to that sum's result in memory, in order. So no two tasks write to one place.
Schedule choose_attention_schedule(const Nest& nest, const Target& target);
kernel::Kernel write_attention(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::cpu
