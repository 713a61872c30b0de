#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Keeps out of memory the matmuls that are far larger than their operands and only end up in other
/// contractions, as the scores of attention are in both passes. Each such contraction computes them again, block by
/// block, so they and the values between stop being roots.
/// Needs:      layouts chosen.
/// Guarantees: each root with a contraction folded into it is a nested reduction for which the target has a schedule.
std::vector<bool> inline_matmuls(const Graph& graph, const std::vector<bool>& is_root, const Target& target);

}  // namespace tenun
