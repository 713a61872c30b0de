#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Shortens the work that is done in order. A long scan becomes scans of its chunks and a scan of their totals,
/// which also bounds its rounding error, unless a CPU has rows enough for its threads. A scatter with more values than
/// the target lets a thread loop over becomes several, one after the other. On a CPU, a long scatter of integers into a
/// small table gets a table for each thread.
/// Needs: a simplified graph.
/// Guarantees: no scan or scatter is longer than the target lets a thread loop.
[[nodiscard]] Graph split_serial(const Graph& graph, const Target& target);

}  // namespace tenun
