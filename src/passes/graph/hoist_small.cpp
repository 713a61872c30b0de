#include "passes/graph/hoist_small.h"

#include <algorithm>

#include "schedule/cost/cost_model.h"

namespace tenun {

Graph hoist_small(const Graph& graph, const Target& target) {
  const int64_t small_bytes = CostModel(target).caches.level1_bytes;
  std::vector<bool> is_scattered_into(graph.size());
  for (const Node& node : graph.nodes) {
    if (node.op == Op::Scatter) is_scattered_into[node.operands[0]] = true;
  }
  std::vector<NodeId> follows(graph.size(), -1);  // The last node that stays in place and is this one or before it.
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    // Such a constant is filled by a kernel, and should still be in the cache when the scatter comes.
    const bool is_filled = node.op == Op::Constant && is_scattered_into[id];
    const bool costs_nothing = (node.operands.empty() && !is_filled) || node.op == Op::View;
    const bool stays = !costs_nothing && (node.op == Op::Contract || node.type.bytes().estimate() > small_bytes);
    if (stays) follows[id] = id;
    for (const NodeId operand : node.operands) follows[id] = std::max(follows[id], follows[operand]);
  }
  std::vector<NodeId> order = row_major(graph.size());
  std::ranges::sort(order, {}, [&](NodeId id) { return std::pair(follows[id], id); });
  return with_nodes(graph, order);
}

}  // namespace tenun
