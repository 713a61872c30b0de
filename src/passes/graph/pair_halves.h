#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Whether the node multiplies bfloat16s alone, on a target that takes two at a time.
bool suits_pairs(const Graph& graph, const Node& node, const Target& target);

/// Halves the length of such a matmul's sums. It then has U32 operands and an F32 result: each element of an operand
/// holds two bfloat16s, one from each half of a reduced dimension, and the matmuls of both are summed.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph pair_halves(const Graph& graph, const Target& target);

}  // namespace tenun
