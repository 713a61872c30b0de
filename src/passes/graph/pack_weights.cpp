#include "passes/graph/pack_weights.h"

#include <algorithm>
#include <map>

#include "passes/graph/rewrite.h"
#include "passes/graph/weights.h"

namespace tenun {
namespace {

class Packer {
 public:
  explicit Packer(const Target& target) : target_(target) {}

  void pack(Graph& graph, Node& node, const MatmulShape& matmul, int64_t input_elements) {
    NodeId& operand = node.operands[matmul.column_operand];
    std::vector<Affine>& map = std::get<Contraction>(node.attributes).maps[matmul.column_operand];
    const Shape extents = index_extents(node);
    const int64_t width = register_tile(target_, node.dtype(), extents[matmul.column]).columns();

    // The panels' dimensions: the batch indices that the operand depends on, the panel, the reduced indices, the lane.
    std::vector<int> indices;
    for (int dim = 0; dim < node.rank(); ++dim) {
      if (dim != matmul.column && extents[dim] > 1 && depends_on(map, dim)) indices.push_back(dim);
    }
    const size_t panel = indices.size();
    indices.push_back(matmul.column);
    for (int index = node.rank(); index < std::ssize(extents); ++index) indices.push_back(index);
    const size_t rank = indices.size() + 1;
    Shape shape;
    std::vector<Affine> old_indices(extents.size());
    for (const int index : indices) {
      old_indices[index] = single_index(shape.size(), rank);
      shape.push_back(extents[index]);
    }
    shape[panel] = ceil_div(shape[panel], width);
    shape.push_back(width);
    old_indices[matmul.column].coefficients[panel] = width;
    old_indices[matmul.column].coefficients.back() = 1;
    if (element_count(shape) > kMaxWeightGrowth * input_elements) return;

    Node panels{Op::Contract,
                {graph[operand].dtype(), shape},
                {operand},
                Contraction{Aggregate::Sum, {}, {compose(map, old_indices, rank)}},
                row_major(rank)};
    std::vector<int64_t> key = {operand};
    append_words(panels, key);
    const auto [known, added] = packed_.try_emplace(std::move(key));
    if (added) known->second = add_columns(graph, std::move(panels), panel);
    operand = known->second;
    std::rotate(indices.begin() + static_cast<int64_t>(panel), indices.begin() + static_cast<int64_t>(panel) + 1,
                indices.end());
    map.clear();
    for (const int index : indices) map.push_back(single_index(index, extents.size()));
  }

 private:
  /// Stores the panels, and views them with the panel and the lane as one last dimension again.
  static NodeId add_columns(Graph& graph, Node panels, size_t panel) {
    ValueType type = panels.type;
    const auto add = [&](Op op, NodeId source, Attributes attributes) {
      return graph.add({op, type, {source}, std::move(attributes), row_major(type.shape.size())});
    };
    const NodeId stored = add(Op::Pack, graph.add(std::move(panels)), {});
    Strides strides = row_major_strides(type.shape);
    for (auto* numbers : {&type.shape, &strides}) {
      const auto moved = numbers->begin() + static_cast<int64_t>(panel);
      std::rotate(moved, moved + 1, numbers->end() - 1);
    }
    const NodeId adjacent = add(Op::View, stored, Placement{strides});
    const int64_t width = type.shape.back();
    type.shape.pop_back();
    type.shape.back() *= width;
    return add(Op::View, adjacent, Placement{row_major_strides(type.shape)});
  }

  const Target& target_;
  std::map<std::vector<int64_t>, NodeId> packed_;
};

}  // namespace

Graph pack_weights(const Graph& graph, const Target& target) {
  if (target.is_gpu()) return graph;
  Packer packer(target);
  return rewrite_weighted_matmuls(graph, std::bind_front(&Packer::pack, &packer));
}

}  // namespace tenun
