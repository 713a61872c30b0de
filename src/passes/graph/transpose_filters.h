#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// On a CPU, stores the small operand of a contraction that is no matmul, such as a depthwise filter, with the
/// result's innermost dimension last, so that it is read in vectors. A plan keeps that while the filter does not
/// change. Needs:      layouts chosen. Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph transpose_filters(const Graph& graph, const Target& target);

}  // namespace tenun
