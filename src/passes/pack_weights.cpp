#include "passes/pack_weights.h"

#include <algorithm>
#include <map>

#include "passes/node_kinds.h"
#include "passes/rewrite.h"
#include "schedule/product_shape.h"

namespace tenun {
namespace {

/// Panels may take this many times the elements of the input, which windows and broadcasts would far exceed.
constexpr int64_t kMostGrowth = 4;

/// Finds the values that are rearranged or computed element by element from one input alone.
class Origins {
 public:
  /// That input, or null.
  const Node* input_behind(const Graph& graph, NodeId id) {
    while (std::ssize(origins_) <= id) origins_.push_back(origin_of(graph, static_cast<NodeId>(origins_.size())));
    return origins_[id] >= 0 ? &graph[origins_[id]] : nullptr;
  }

 private:
  static constexpr NodeId kNone = -1;
  static constexpr NodeId kMixed = -2;

  NodeId origin_of(const Graph& graph, NodeId id) const {
    const Node& node = graph[id];
    if (node.op == Op::Input) return id;
    if (node.op == Op::Constant || node.op == Op::Iota) return kNone;
    if (node.op != Op::View && node.op != Op::Pack && !is_elementwise(node.op)) return kMixed;
    NodeId origin = kNone;
    for (const NodeId operand : node.operands) {
      if (origins_[operand] != kNone)
        origin = origin == kNone || origin == origins_[operand] ? origins_[operand] : kMixed;
    }
    return origin;
  }

  std::vector<NodeId> origins_;
};

class Packer {
 public:
  explicit Packer(const Target& target) : target_(target) {}

  void pack(Graph& graph, Node& node, const ProductShape& product, int64_t input_elements) {
    NodeId& operand = node.operands[product.column_operand];
    std::vector<Affine>& map = std::get<Contraction>(node.attributes).maps[product.column_operand];
    const Shape extents = index_extents(node);
    const int64_t width = register_tile(target_, node.dtype(), extents[product.column]).columns();

    // The panels' dimensions: the batch indices that the operand depends on, the panel, the reduced indices, the lane.
    std::vector<int> indices;
    for (int dim = 0; dim < node.rank(); ++dim) {
      if (dim != product.column && extents[dim] > 1 && depends_on(map, dim)) indices.push_back(dim);
    }
    const size_t panel = indices.size();
    indices.push_back(product.column);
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
    old_indices[product.column].coefficients[panel] = width;
    old_indices[product.column].coefficients.back() = 1;
    if (element_count(shape) > kMostGrowth * input_elements) return;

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

/// A GPU's threads read a filter in runs if its taps come in the order in which they are summed, and its columns last.
NodeId reorder_filter(Graph& graph, NodeId filter, const std::vector<Affine>& map, int column) {
  const Node node = graph[filter];
  if (widens(graph, node)) {
    const NodeId narrow = reorder_filter(graph, node.operands[0], map, column);
    return graph.add({Op::Cast, node.type, {narrow}, {}, graph[narrow].layout});
  }
  Layout layout = row_major(node.rank());
  std::ranges::stable_sort(layout, {}, [&](int dim) {
    const std::vector<int64_t>& coefficients = map[dim].coefficients;
    const auto last = std::find_if(coefficients.rbegin(), coefficients.rend(), [](int64_t each) { return each != 0; });
    return std::pair(coefficients[column] != 0, coefficients.rend() - last);
  });
  if (node.op == Op::Input && node.layout == layout) return filter;
  return graph.add({Op::Pack, node.type, {filter}, {}, std::move(layout)});
}

void reorder_weights(Graph& graph, Node& node, const ProductShape& product, int64_t input_elements) {
  const auto& [aggregate, reduced, maps] = node.get<Contraction>();
  NodeId& operand = node.operands[product.column_operand];
  if (reduced.size() > 1 && graph[operand].elements() <= kMostGrowth * input_elements) {
    operand = reorder_filter(graph, operand, maps[product.column_operand], product.column);
  }
}

}  // namespace

Graph pack_weights(const Graph& graph, const Target& target) {
  Packer packer(target);
  Origins origins;
  return rewrite(graph, [&](Graph& result, Node node) {
    const std::optional<ProductShape> product = product_shape(node);
    if (const Node* input = product ? origins.input_behind(result, node.operands[product->column_operand]) : nullptr) {
      const int64_t elements = input->elements();
      target.is_gpu() ? reorder_weights(result, node, *product, elements)
                      : packer.pack(result, node, *product, elements);
    }
    return result.add(std::move(node));
  });
}

}  // namespace tenun
