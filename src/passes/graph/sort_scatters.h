#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Spreads a long scatter over a GPU, where each thread would otherwise walk through all of its indices. It takes no
/// atomics, so the result is the same in every run.
/// Needs: a graph as recorded.
/// Guarantees: the same results, but for the order in which floats are summed or multiplied.
[[nodiscard]] Graph sort_scatters(const Graph& graph, const Target& target);

}  // namespace tenun
