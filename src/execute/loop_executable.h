#pragma once

#include "execute/plan_cache.h"

namespace tenun {

bool has_loops(const Graph& graph);

/// Runs a graph with loops on a backend that knows none. The segments between the loops and the loops' bodies are
/// graphs of their own, whose plans come from `plans` when they first run. So the time to compile does not grow with
/// the number of trips, and no body is compiled again for a new number.
///
/// Only the last segment overwrites inputs, and it checks the `preconditions` first. The graph has no dead nodes.
std::unique_ptr<Executable> make_loop_executable(PlanCache& plans, Backend& backend, const Graph& graph,
                                                 int preconditions);

}  // namespace tenun
