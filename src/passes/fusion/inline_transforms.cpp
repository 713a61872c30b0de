#include "passes/fusion/inline_transforms.h"

#include "passes/graph/node_kinds.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

constexpr int64_t kMaxPoints = 6;
constexpr int64_t kMaxReads = 12;

bool is_small_transform(const Node& node) {
  return reduces(node) && node.operands.size() == 2 && !matmul_shape(node) &&
         !is_symbolic(node.get<Contraction>().reduced) && element_count(node.get<Contraction>().reduced) <= kMaxPoints;
}

}  // namespace

std::vector<bool> inline_transforms(const Graph& graph, std::vector<bool> is_root, const Target& target) {
  if (target.is_gpu()) return is_root;
  std::vector<int> reads(graph.size());
  for (const NodeId output : graph.outputs) ++reads[output];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) ++reads[operand];
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_root[id] || !is_small_transform(graph[id])) continue;
    const NodeId inner = graph[id].operands[0];
    if (is_small_transform(graph[inner]) && reads[inner] == 1 &&
        element_count(index_extents(graph[id])).estimate() <= kMaxReads * graph[inner].elements().estimate()) {
      is_root[inner] = false;
    }
  }
  return is_root;
}

}  // namespace tenun
