#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// Whether the nest is a scan or a scatter along the axis on which its elements lie side by side.
bool runs_along_memory(const Nest& nest);

/// A schedule for such a nest. No vectors run across its rows, as they would move each lane on its own.
Schedule choose_serial_schedule(const Nest& nest, const Target& target);

}  // namespace tenun::cpu
