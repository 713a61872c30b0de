#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Where the column operand of a matmul comes from one input alone, as weights do, rearranges it once into
/// the panels that the matmul reads, rather than once a task. Products that share an operand share its panels, and a
/// plan keeps them for as long as the input does not change. For a CPU.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph pack_weights(const Graph& graph, const Target& target);

}  // namespace tenun
