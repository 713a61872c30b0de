#include "passes/graph/prepare_weights.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "passes/graph/node_kinds.h"
#include "passes/graph/rewrite.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/expansion.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

/// Rearranged weights may take this many times the elements of their input, which windows and broadcasts would exceed.
constexpr int64_t kMaxGrowth = 4;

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
    if (is_symbolic(node.shape())) return kMixed;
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

/// The innermost dimension with more than one position, or -1.
int innermost(const Node& node) {
  const auto found =
      std::find_if(node.layout.rbegin(), node.layout.rend(), [&](int dim) { return node.shape()[dim] > 1; });
  return found == node.layout.rend() ? -1 : *found;
}

/// Makes the innermost reduced index whose extent is a multiple of `group` the last one. False if there is none.
bool end_with_whole_groups(Node& node, int64_t group) {
  auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(node.attributes);
  const auto found = std::find_if(reduced.rbegin(), reduced.rend(), [&](Size extent) { return extent % group == 0; });
  if (found == reduced.rend()) return false;
  const int64_t after = found - reduced.rbegin();
  const auto move_to_end = [&](Sizes& list) { std::rotate(list.end() - after - 1, list.end() - after, list.end()); };
  move_to_end(reduced);
  for (auto& map : maps) {
    for (Affine& affine : map) move_to_end(affine.coefficients);
  }
  return true;
}

/// Lengthens to whole groups the reduced index that grows least by it, and that an operand of integers ends with. What
/// the other operand has there is multiplied by zero.
void pad_to_whole_groups(const Graph& graph, Node& node, int operand, int64_t group) {
  Shape& reduced = std::get<Contraction>(node.attributes).reduced;
  const auto growth = [&](int index) {
    if (walked_dim(graph, node, operand, node.rank() + index) < 0) return HUGE_VAL;
    return static_cast<double>(round_up(reduced[index], group)) / static_cast<double>(reduced[index]);
  };
  const int index = std::ranges::min(row_major(reduced.size()) | std::views::reverse, {}, growth);
  if (growth(index) <= 2) reduced[index] = round_up(reduced[index], group);
}

class Preparer {
 public:
  explicit Preparer(const Target& target) : target_(target) {}

  NodeId add(Graph& graph, Node node) {
    if (const std::optional<MatmulShape> matmul = matmul_shape(node)) {
      prepare_matmul(graph, node, *matmul);
    } else if (reduces(node) && node.operands.size() == 2 && !target_.is_gpu()) {
      turn_small_operand(graph, node);
    }
    return graph.add(std::move(node));
  }

 private:
  void prepare_matmul(Graph& graph, Node& node, const MatmulShape& matmul) {
    const Node* input = origins_.input_behind(graph, node.operands[matmul.column_operand]);
    if (input == nullptr || is_symbolic(node.get<Contraction>().reduced)) return;
    // Weights of one byte are meant to save memory, which a copy in floats would undo.
    if (size_of(input->dtype()) == 1 && is_float(graph[node.operands[matmul.column_operand]].dtype())) return;
    if (matmul.has_one_row() && !suits_one_row(node, matmul, *input)) return;
    if (input->get<Slot>().donated && expands_factor(graph, node, target_)) return;
    const int64_t max_elements = kMaxGrowth * input->elements();
    if (target_.is_gpu()) return reorder_filter(graph, node, matmul, max_elements);
    pack_panels(graph, node, matmul, max_elements);
  }

  /// One row does not pay for packing a matrix that lasts for one run, and needs a panel for each of two threads. A
  /// layer multiplies its row by its weights. A matrix that stands before its vector is more often data. A matrix
  /// that no cache holds is read at memory's speed as it lies, so a copy would only double its bytes.
  bool suits_one_row(const Node& node, const MatmulShape& matmul, const Node& input) const {
    const int64_t columns = node.shape()[matmul.column].estimate();
    const bool is_likely_to_last = matmul.column_operand == 1 && !input.get<Slot>().donated;
    const bool streams_in_place =
        input.dtype() == node.dtype() && input.type.bytes() > CostModel(target_).caches.shared_bytes;
    if (target_.is_gpu() || !is_likely_to_last || streams_in_place) return false;
    return columns > register_tile(target_, node.dtype(), columns).columns();
  }

  /// The panels' dimensions are the batch indices that the operand depends on, the panel, the reduced indices, the
  /// column within the panel, and the place within a dot instruction's group of the last reduced index.
  void pack_panels(Graph& graph, Node& matmul_node, const MatmulShape& matmul, int64_t max_elements) {
    Node node = matmul_node;
    int64_t group = dot_length(target_, graph, node, matmul);
    if (is_integer(node.dtype())) pad_to_whole_groups(graph, node, matmul.column_operand, group);
    if (!end_with_whole_groups(node, group)) group = 1;
    NodeId& operand = node.operands[matmul.column_operand];
    std::vector<Affine>& map = std::get<Contraction>(node.attributes).maps[matmul.column_operand];
    const Shape extents = index_extents(node);

    std::vector<int> indices;
    for (int dim = 0; dim < node.rank(); ++dim) {
      if (dim != matmul.column && extents[dim] > 1 && depends_on(map, dim)) indices.push_back(dim);
    }
    const auto panel = std::ssize(indices);
    indices.push_back(matmul.column);
    for (int index = node.rank(); index < std::ssize(extents); ++index) indices.push_back(index);
    const size_t rank = indices.size() + 2;
    Shape shape;
    std::vector<Affine> old_indices(extents.size());
    for (const int index : indices) {
      old_indices[index] = single_index(shape.size(), rank);
      shape.push_back(extents[index]);
    }
    if (is_symbolic(shape)) return;
    const auto split_off = [&](size_t dim, int64_t inner) {
      Sizes& coefficients = old_indices[indices[dim]].coefficients;
      coefficients[dim] = inner;
      coefficients[shape.size()] = 1;
      shape[dim] = ceil_div(shape[dim], inner);
      shape.push_back(inner);
    };
    split_off(panel, register_tile(target_, node.dtype(), extents[matmul.column]).columns());
    split_off(indices.size() - 1, group);
    if (element_count(shape) > max_elements) return;

    Node panels{Op::Contract,
                {graph[operand].dtype(), shape},
                {operand},
                Contraction{Aggregate::Sum, {}, {compose(map, old_indices, rank)}},
                row_major(rank)};
    std::vector<int64_t> key = {operand};
    append_words(panels, key);
    const auto [known, added] = packed_.try_emplace(std::move(key));
    if (added) known->second = store_panels(graph, std::move(panels), panel);
    operand = known->second;
    std::rotate(indices.begin() + panel, indices.begin() + panel + 1, indices.end());
    map.clear();
    for (const int index : indices) map.push_back(single_index(index, extents.size()));
    matmul_node = std::move(node);
  }

  /// Gives a view in which the groups and the panels are joined again, and the columns come last.
  static NodeId store_panels(Graph& graph, Node panels, int64_t panel) {
    ValueType type = panels.type;
    const auto add = [&](Op op, NodeId source, Attributes attributes) {
      return graph.add({op, type, {source}, std::move(attributes), row_major(type.shape.size())});
    };
    const NodeId stored = add(Op::Pack, graph.add(std::move(panels)), {});
    Strides strides = row_major_strides(type.shape);
    for (Sizes* list : {&type.shape, &strides}) {
      std::iter_swap(list->end() - 2, list->end() - 1);
      std::rotate(list->begin() + panel, list->begin() + panel + 1, list->end() - 1);
    }
    const NodeId adjacent = add(Op::View, stored, Placement{strides});
    const Shape parts(type.shape.end() - 4, type.shape.end());
    type.shape.resize(type.shape.size() - parts.size());
    type.shape.insert(type.shape.end(), {parts[0] * parts[1], parts[2] * parts[3]});
    return add(Op::View, adjacent, Placement{row_major_strides(type.shape)});
  }

  static void reorder_filter(Graph& graph, Node& node, const MatmulShape& matmul, int64_t max_elements) {
    const Contraction& contraction = node.get<Contraction>();
    NodeId& operand = node.operands[matmul.column_operand];
    const Node filter = graph[operand];
    if (contraction.reduced.size() < 2 || filter.elements() > max_elements) return;
    Layout layout = row_major(filter.rank());
    std::ranges::stable_sort(layout, {}, [&](int dim) {
      const Sizes& coefficients = contraction.maps[matmul.column_operand][dim].coefficients;
      const auto last = std::find_if(coefficients.rbegin(), coefficients.rend(), [](Size each) { return each != 0; });
      return std::pair(coefficients[matmul.column] != 0, coefficients.rend() - last);
    });
    if (filter.op != Op::Input || filter.layout != layout)
      operand = graph.add({Op::Pack, filter.type, {operand}, {}, std::move(layout)});
  }

  /// Puts the result's innermost dimension last in the smaller operand, if the larger one has it there.
  static void turn_small_operand(Graph& graph, Node& node) {
    // How often each element must be read for a copy to pay.
    constexpr int64_t kMinReads = 8;
    const int along = innermost(node);
    if (along < 0) return;
    const auto elements = [&](size_t operand) { return graph[node.operands[operand]].elements().estimate(); };
    const auto reader = [&](size_t operand) { return only_reader(node.get<Contraction>().maps[operand], along); };
    const auto lies_along = [&](size_t operand) { return reader(operand) == innermost(graph[node.operands[operand]]); };
    const size_t small = elements(0) < elements(1) ? 0 : 1;
    const Node source = graph[node.operands[small]];
    if (is_symbolic(source.shape()) || reader(0) < 0 || reader(1) < 0) return;
    const bool pays = kMinReads * elements(small) <= element_count(index_extents(node)).estimate() &&
                      elements(small) < node.elements().estimate();
    if (!pays || lies_along(small) || !lies_along(1 - small)) return;
    Layout layout = source.layout;
    std::erase(layout, reader(small));
    layout.push_back(reader(small));
    node.operands[small] = graph.add({Op::Pack, source.type, {node.operands[small]}, {}, std::move(layout)});
  }

  const Target& target_;
  Origins origins_;
  std::map<std::vector<int64_t>, NodeId> packed_;
};

}  // namespace

Graph prepare_weights(const Graph& graph, const Target& target) {
  Preparer preparer(target);
  return rewrite(graph, std::bind_front(&Preparer::add, &preparer));
}

}  // namespace tenun
