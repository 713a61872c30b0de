#pragma once

#include "schedule/nest/attention.h"
#include "schedule/schedule.h"

namespace tenun::cpu {

/// Whether this is a forward pass with too few queries to fill a vector, as when a token is generated.
bool is_decoding(const AttentionNest& parts, int lanes);

/// Such a pass is bound by reading the keys and the values, so it copies neither, and its vectors lie along their
/// features. A task's few queries share each load. As many dot products as a vector has lanes are summed across their
/// lanes together.
Schedule choose_decoding_schedule(const AttentionNest& parts, const Target& target, int lanes);
kernel::Kernel write_decoding(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::cpu
