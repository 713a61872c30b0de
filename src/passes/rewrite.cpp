#include "passes/rewrite.h"

namespace tenun {

Graph rewrite(const Graph& graph, const std::function<NodeId(Graph&, Node)>& replace) {
  Graph result;
  std::vector<NodeId> renamed;
  renamed.reserve(graph.size());
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    renamed.push_back(replace(result, std::move(node)));
  }
  for (const NodeId output : graph.outputs) result.outputs.push_back(renamed[output]);
  return remove_dead_nodes(result);
}

Affine single_index(size_t index, size_t count) {
  Affine affine{std::vector<int64_t>(count)};
  affine.coefficients[index] = 1;
  return affine;
}

std::vector<Affine> compose(const std::vector<Affine>& map, const std::vector<Affine>& old_indices, size_t count) {
  std::vector<Affine> result;
  for (const Affine& affine : map) {
    Affine& sum = result.emplace_back(Affine{std::vector<int64_t>(count), affine.offset});
    for (size_t old = 0; old < old_indices.size(); ++old) {
      sum.offset += affine.coefficients[old] * old_indices[old].offset;
      for (size_t index = 0; index < old_indices[old].coefficients.size(); ++index) {
        sum.coefficients[index] += affine.coefficients[old] * old_indices[old].coefficients[index];
      }
    }
  }
  return result;
}

Node identity_view(const Graph& graph, NodeId source) {
  return {Op::View, graph[source].type, {source}, Placement{row_major_strides(graph[source].shape())}};
}

}  // namespace tenun
