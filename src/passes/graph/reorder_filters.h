#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Stores the filter of a convolution with its taps in the order in which they are summed, and its columns last, so
/// that a GPU's threads read it in runs. A plan keeps the result for as long as the filter does not change.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph reorder_filters(const Graph& graph, const Target& target);

}  // namespace tenun
