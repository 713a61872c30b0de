#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernel/target.h"
#include "passes/optimizations.h"

namespace tenun {

/// For each node, whether it is a root: computed once, rather than again inside each node that reads it. Outputs,
/// anchors and the bases that they write into are, and so is what would cost more to repeat than to store.
/// Guarantees: the expression that is folded into a root has a bounded size and depth, and its arrays fit one kernel.
std::vector<bool> choose_roots(const Graph& graph, const Target& target, Optimizations enabled);

}  // namespace tenun
