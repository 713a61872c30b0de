#pragma once

#include "passes/plan.h"
#include "schedule/nest/lower.h"

namespace tenun {

/// Lowers each group to a step and finds memory for what it stores. A value is overwritten in place only by the last
/// step that reads it, only if nothing outside the plan can see it, and only if that step reads each element where it
/// writes it. The base of an update that cannot be overwritten is copied first. Temporaries share arenas.
/// Guarantees: constant offsets are in the arguments, so that steps on different slices have equal nests. No
///             input is overwritten until the last `preconditions` outputs have been stored.
Plan plan_memory(const Graph& graph, const std::vector<bool>& is_root, const std::vector<Group>& groups,
                 const Target& target, int preconditions = 0);

}  // namespace tenun
