#pragma once

#include "graph/graph.h"

namespace tenun {

/// Moves the last `preconditions` outputs, and all that they need, to the front. No input is overwritten until those
/// are known, so this lets the rest of the graph reuse its inputs' memory.
[[nodiscard]] Graph hoist_preconditions(const Graph& graph, int preconditions);

}  // namespace tenun
