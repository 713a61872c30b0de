#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// Any nest, one point at a time. It is slow, and serves the chains that a GPU hands to the CPU.
Schedule choose_plain_schedule(const Nest& nest, const Target& target);
kernel::Kernel write_plain(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::cpu
