#pragma once

#include "schedule/nest/lower_attention.h"

namespace tenun {

/// The axes of a nest with a `Routine`. It has all of them, also those of extent 1.
enum RoutineAxis : uint8_t { kBatchAxis, kRowAxis, kColumnAxis, kSideAxis, kStepAxis, kRoutineAxes };

/// Fills an empty nest.
/// Needs: the members are results of one composite of graph/routines.h.
void lower_routine(const Graph& graph, const std::vector<NodeId>& members, const NodeAccess& access, Nest& nest);

}  // namespace tenun
