#pragma once

#include "schedule/cpu/sort/sort_writer.h"

namespace tenun::cpu {

// One for each method of `Sorting`.
kernel::Kernel write_radix_sort(SortWriter& writer);
kernel::Kernel write_merge(SortWriter& writer);
kernel::Kernel write_partition(SortWriter& writer);

}  // namespace tenun::cpu
