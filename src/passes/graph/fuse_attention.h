#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Chooses the attention that the target computes block by block from its arguments, so that its scores never reach
/// memory. The rest is left to its definition.
/// Needs:      composites as they were recorded.
/// Guarantees: the chosen nodes are `attention::is_fused`, and the target has a schedule for each. They have a NaN
///             wherever their definitions do, so a causal mask skips keys only while all operands are finite.
[[nodiscard]] Graph fuse_attention(const Graph& graph, const Target& target);

}  // namespace tenun
