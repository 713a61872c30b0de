#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// The kernel of a nest that has an `Ordering`. Its method leaves a schedule nothing to choose.
kernel::Kernel write_sort(const Nest& nest, const Target& target);

}  // namespace tenun::cpu
