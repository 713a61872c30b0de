#include "passes/graph/hoist_preconditions.h"

#include <algorithm>

namespace tenun {

Graph hoist_preconditions(const Graph& graph, int preconditions) {
  const std::vector<bool> is_needed =
      live_nodes({graph.nodes, {graph.outputs.end() - preconditions, graph.outputs.end()}});
  std::vector<NodeId> order = row_major(graph.size());
  std::ranges::stable_partition(order, [&](NodeId id) -> bool { return is_needed[id]; });
  return with_nodes(graph, order);
}

}  // namespace tenun
