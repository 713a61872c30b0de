#include "passes/fold_mixes.h"

#include "passes/node_kinds.h"
#include "schedule/product_shape.h"

namespace tenun {
namespace {

constexpr int64_t kMostPoints = 6;
constexpr int64_t kMostReads = 12;

bool is_mix(const Node& node) {
  return reduces(node) && node.operands.size() == 2 && !product_shape(node) &&
         element_count(node.get<Contraction>().reduced) <= kMostPoints;
}

}  // namespace

std::vector<bool> fold_mixes(const Graph& graph, std::vector<bool> is_root, const Target& target) {
  if (target.is_gpu()) return is_root;
  std::vector<int> reads(graph.size());
  for (const NodeId output : graph.outputs) ++reads[output];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) ++reads[operand];
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_root[id] || !is_mix(graph[id])) continue;
    const NodeId inner = graph[id].operands[0];
    if (is_mix(graph[inner]) && reads[inner] == 1 &&
        element_count(index_extents(graph[id])) <= kMostReads * graph[inner].elements()) {
      is_root[inner] = false;
    }
  }
  return is_root;
}

}  // namespace tenun
