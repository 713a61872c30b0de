#include "passes/graph/transpose_filters.h"

#include <algorithm>

#include "passes/graph/node_kinds.h"
#include "passes/graph/rewrite.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

/// How often each element must be read for a copy to pay.
constexpr int64_t kMinReads = 8;

/// The innermost dimension with more than one position, or -1.
int innermost(const Node& node) {
  const auto found =
      std::find_if(node.layout.rbegin(), node.layout.rend(), [&](int dim) { return node.shape()[dim] > 1; });
  return found == node.layout.rend() ? -1 : *found;
}

void transpose_operand(Graph& graph, Node& node, size_t operand, int along) {
  const Node source = graph[node.operands[operand]];
  const int dim = only_reader(node.get<Contraction>().maps[operand], along);
  if (dim < 0 || dim == innermost(source) || kMinReads * source.elements() > element_count(index_extents(node)) ||
      source.elements() >= node.elements()) {
    return;
  }
  Layout layout = source.layout;
  std::erase(layout, dim);
  layout.push_back(dim);
  node.operands[operand] = graph.add({Op::Pack, source.type, {node.operands[operand]}, {}, std::move(layout)});
}

}  // namespace

Graph transpose_filters(const Graph& graph, const Target& target) {
  if (target.is_gpu()) return graph;
  return rewrite(graph, [&](Graph& result, Node node) {
    const int along = innermost(node);
    if (reduces(node) && node.operands.size() == 2 && !matmul_shape(node) && along >= 0) {
      const size_t smaller = result[node.operands[0]].elements() < result[node.operands[1]].elements() ? 0 : 1;
      const int dim = only_reader(node.get<Contraction>().maps[1 - smaller], along);
      if (dim >= 0 && dim == innermost(result[node.operands[1 - smaller]]))
        transpose_operand(result, node, smaller, along);
    }
    return result.add(std::move(node));
  });
}

}  // namespace tenun
