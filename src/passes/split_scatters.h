#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// One thread meets a scatter's values in order. Where they are more than the target lets a thread loop over, this
/// makes several scatters of them, one after the other.
[[nodiscard]] Graph split_scatters(const Graph& graph, const Target& target);

}  // namespace tenun
