#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// On a CPU, computes a short weighted sum inside another that is its only reader, so that a small transform along two
/// axes, such as Winograd's, is one pass over memory.
/// Needs:      layouts chosen.
/// Guarantees: no root has more than one contraction folded into it.
std::vector<bool> inline_transforms(const Graph& graph, std::vector<bool> is_root, const Target& target);

}  // namespace tenun
