#include "passes/graph/rewrite.h"

#include "schedule/nest/matmul_shape.h"

namespace tenun {

Graph rewrite(const Graph& graph, const std::function<NodeId(Graph&, Node)>& replace) {
  Graph result;
  std::vector<NodeId> renamed;
  renamed.reserve(graph.size());
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    const char* operation = node.operation;
    const NodeId first_new = result.size();
    renamed.push_back(replace(result, std::move(node)));
    for (NodeId id = first_new; id < result.size(); ++id) result.nodes[id].operation = operation;
  }
  for (const NodeId output : graph.outputs) result.outputs.push_back(renamed[output]);
  return remove_dead_nodes(result);
}

Affine single_index(size_t index, size_t count) {
  Affine affine{Sizes(count)};
  affine.coefficients[index] = 1;
  return affine;
}

std::vector<Affine> compose(const std::vector<Affine>& map, const std::vector<Affine>& old_indices, size_t count) {
  std::vector<Affine> result;
  for (const Affine& affine : map) {
    Affine& sum = result.emplace_back(Affine{Sizes(count), affine.offset});
    for (size_t old = 0; old < old_indices.size(); ++old) {
      sum.offset += affine.coefficients[old] * old_indices[old].offset;
      for (size_t index = 0; index < old_indices[old].coefficients.size(); ++index) {
        sum.coefficients[index] += affine.coefficients[old] * old_indices[old].coefficients[index];
      }
    }
  }
  return result;
}

int walked_dim(const Graph& graph, const Node& node, int operand, int index) {
  const std::vector<Affine>& map = node.get<Contraction>().maps[operand];
  const Shape extents = index_extents(node);
  const int dim = only_reader(map, index);
  const bool is_whole = dim >= 0 && map[dim].offset == 0 &&
                        map[dim].coefficients == single_index(index, extents.size()).coefficients &&
                        is_identical(graph[node.operands[operand]].shape()[dim], extents[index]);
  return is_whole ? dim : -1;
}

int longest_shared_index(const Graph& graph, const Node& node, int64_t multiple) {
  const Shape extents = index_extents(node);
  int best = -1;
  for (int index = node.rank(); index < std::ssize(extents); ++index) {
    const bool walks_both = walked_dim(graph, node, 0, index) >= 0 && walked_dim(graph, node, 1, index) >= 0;
    if (walks_both && exact_quotient(extents[index], multiple) &&
        (best < 0 || extents[index].estimate() > extents[best].estimate()))
      best = index;
  }
  return best;
}

void drop_unit_indices(Node& contraction) {
  auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(contraction.attributes);
  for (auto index = std::ssize(reduced); index-- > 0;) {
    if (reduced[index] != 1) continue;
    reduced.erase(reduced.begin() + index);
    for (auto& map : maps) {
      for (Affine& affine : map) affine.coefficients.erase(affine.coefficients.begin() + contraction.rank() + index);
    }
  }
}

Node identity_view(const Graph& graph, NodeId source) {
  return {Op::View, graph[source].type, {source}, Placement{row_major_strides(graph[source].shape())}};
}

}  // namespace tenun
