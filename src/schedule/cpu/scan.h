#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// The schedule's vectors may run along the scan or across its rows.
kernel::Kernel write_scan(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun::cpu
