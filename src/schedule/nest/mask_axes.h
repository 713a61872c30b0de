#pragma once

#include "schedule/nest/nest.h"

namespace tenun {

/// Makes each axis that varies as long as its bound. Past its true end nothing is read, aggregated or stored.
void mask_axes(Nest& nest);

}  // namespace tenun
