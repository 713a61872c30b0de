#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Turns a long reduction into partial ones and a reduction of their results. That bounds the rounding error of long
/// sums, and gives every thread work where the result is small.
/// Needs:      a simplified graph.
/// Guarantees: still simplified.
[[nodiscard]] Graph split_reductions(const Graph& graph, const Target& target);

/// The same for the matmuls, which `split_reductions` leaves whole: how many parts fill the device is
/// known only once `winograd` has changed their shapes and `prepare_weights` their operands.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too, and the parts of a masked matmul are masked.
[[nodiscard]] Graph split_matmuls(const Graph& graph, const Target& target);

/// Adds one reduction in such parts, for a pass that comes after `split_reductions`.
NodeId add_split_reduction(Graph& graph, Node node, const Target& target);

}  // namespace tenun
