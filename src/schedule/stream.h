#pragma once

#include "schedule/schedule.h"

namespace tenun {

/// The schedule of every nest that is no matrix product: elementwise work, copies, scatters, reductions and windows.
/// Operands stream from memory through registers, in vectors along the axis on which they lie side by side.
Schedule choose_stream_schedule(const Nest& nest, const Target& target);
kernel::Kernel write_stream(const Nest& nest, const Schedule& schedule, const Target& target);

/// The cost for each point, in vector instructions of `lanes` lanes, of reading these terms in vectors along an axis.
double vector_cost(const Nest& nest, const std::vector<TermId>& terms, int axis, int lanes);

}  // namespace tenun
