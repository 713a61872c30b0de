#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Moves each small value up to just after its last operand. A layer's coefficients, such as those of a batch norm, are
/// recorded after the contraction that they apply to, and must be ready before it to be used in its epilogue. Large
/// values keep the program's order, which tends to keep few of them alive.
/// Needs: nothing.
/// Guarantees: the same nodes, in another order.
[[nodiscard]] Graph hoist_small(const Graph& graph, const Target& target);

}  // namespace tenun
