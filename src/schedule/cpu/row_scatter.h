#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// Whether the nest scatters whole rows, as `index_add` and an embedding's gradient do: its first axis is Serial, and
/// the indices depend on no other.
bool is_row_scatter(const Nest& nest);

kernel::Kernel write_row_scatter(const Nest& nest, const Target& target);

}  // namespace tenun::cpu
