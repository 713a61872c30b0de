#include "passes/graph/reorder_filters.h"

#include <algorithm>

#include "passes/graph/node_kinds.h"
#include "passes/graph/weights.h"

namespace tenun {
namespace {

NodeId reorder_filter(Graph& graph, NodeId filter, const std::vector<Affine>& map, int column) {
  const Node node = graph[filter];
  if (widens(graph, node)) {
    const NodeId narrow = reorder_filter(graph, node.operands[0], map, column);
    return graph.add({Op::Cast, node.type, {narrow}, {}, graph[narrow].layout});
  }
  Layout layout = row_major(node.rank());
  std::ranges::stable_sort(layout, {}, [&](int dim) {
    const Sizes& coefficients = map[dim].coefficients;
    const auto last = std::find_if(coefficients.rbegin(), coefficients.rend(), [](int64_t each) { return each != 0; });
    return std::pair(coefficients[column] != 0, coefficients.rend() - last);
  });
  if (node.op == Op::Input && node.layout == layout) return filter;
  return graph.add({Op::Pack, node.type, {filter}, {}, std::move(layout)});
}

void reorder_weights(Graph& graph, Node& node, const MatmulShape& matmul, int64_t input_elements) {
  const auto& [aggregate, reduced, maps] = node.get<Contraction>();
  NodeId& operand = node.operands[matmul.column_operand];
  if (reduced.size() > 1 && graph[operand].elements() <= kMaxWeightGrowth * input_elements) {
    operand = reorder_filter(graph, operand, maps[matmul.column_operand], matmul.column);
  }
}

}  // namespace

Graph reorder_filters(const Graph& graph, const Target& target) {
  return target.is_gpu() ? rewrite_weighted_matmuls(graph, reorder_weights) : graph;
}

}  // namespace tenun
