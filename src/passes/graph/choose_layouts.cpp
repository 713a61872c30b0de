#include "passes/graph/choose_layouts.h"

#include <algorithm>
#include <cmath>

#include "graph/attention.h"
#include "graph/routines.h"
#include "passes/graph/rewrite.h"
#include "schedule/nest/lower.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

/// How far memory moves, on average, for a step along each dimension. Zero where it does not.
using Steps = std::vector<double>;

/// How a value would be found in memory if it were folded into its reader.
struct Footprint {
  Steps steps;
  double source_elements = 0;  ///< Of the stored value that it comes from.
  NodeId anchor = -1;          ///< The latest anchor that it comes from.
};

Steps dense_steps(const Shape& shape, const Layout& layout) {
  const Strides strides = strides_of(shape, layout);
  Steps steps(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    steps[dim] = shape[dim] > 1 ? static_cast<double>(strides[dim].estimate()) : 0;
  return steps;
}

/// The layout without the dimensions of size 1, which may stand anywhere.
Layout long_dims(const Node& node) {
  Layout dims = node.layout;
  std::erase_if(dims, [&](int dim) { return node.shape()[dim] <= 1; });
  return dims;
}

Footprint stored_footprint(const Node& node, const Layout& layout, NodeId anchor = -1) {
  return {dense_steps(node.shape(), layout), static_cast<double>(node.elements().estimate()), anchor};
}

/// Sorts the dimensions that move by their steps. The others keep their places.
Layout order_by(const Steps& steps) {
  Layout layout = row_major(steps.size());
  Layout moving = layout;
  std::erase_if(moving, [&](int dim) { return steps[dim] == 0; });
  std::ranges::sort(moving, {}, [&](int dim) { return std::pair(-steps[dim], dim); });
  auto next = moving.begin();
  for (int& dim : layout) {
    if (steps[dim] != 0) dim = *next++;
  }
  return layout;
}

double spanned(const Shape& shape, const Steps& steps) {
  double count = 1;
  for (size_t dim = 0; dim < steps.size(); ++dim)
    count *= steps[dim] != 0 ? static_cast<double>(shape[dim].estimate()) : 1;
  return count;
}

/// The steps of a part, given those of the whole in which it is placed.
Steps placed_steps(const Placement& placement, const Shape& part, const Shape& whole, const Steps& steps) {
  const auto place = [&](int64_t element) {
    double sum = 0;
    for (size_t dim = whole.size(); dim-- > 0; element /= whole[dim].estimate())
      sum += static_cast<double>(element % whole[dim].estimate()) * steps[dim];
    return sum;
  };
  Steps result(part.size());
  for (size_t dim = 0; dim < part.size(); ++dim) {
    if (part[dim] == 1) continue;
    const int64_t first = placement.offset.estimate();
    const int64_t length = (part[dim] - 1).estimate();
    const double distance = place(first + placement.strides[dim].estimate() * length) - place(first);
    result[dim] = std::abs(distance) / static_cast<double>(length);
  }
  return result;
}

class Chooser {
 public:
  NodeId add(Graph& graph, Node node) {
    Footprint footprint = node.elements() == 0 ? Footprint{Steps(node.rank())} : footprint_of(graph, node);
    if (node.op != Op::Input && node.layout.size() != node.shape().size()) node.layout = order_by(footprint.steps);
    if (writes_into_base(node)) {
      const Node& base = graph[node.operands[0]];
      const bool usable = base.op != Op::Parameter && long_dims(base) == long_dims(node);
      if (base.op != Op::Blank && !usable) node.operands[0] = copy(graph, node.operands[0], node.layout);
    }
    if (node.op == Op::Gather && takes_strided_rows(graph, node)) {
      const NodeId source = node.operands[0];
      node.operands[0] = add_stored(graph, {Op::Pack, graph[source].type, {source}, {}, row_major(node.rank())});
    }
    if (info(node.op).op_class == OpClass::Anchor) footprint = stored_footprint(node, node.layout, graph.size());
    footprints_.push_back(std::move(footprint));
    return graph.add(std::move(node));
  }

  NodeId copy(Graph& graph, NodeId source, const Layout& layout) {
    Node node = identity_view(graph, source);
    node.layout = layout;
    return add_stored(graph, std::move(node));
  }

 private:
  NodeId add_stored(Graph& graph, Node node) {
    footprints_.push_back(stored_footprint(node, node.layout));
    return graph.add(std::move(node));
  }

  /// Whether a gather takes so many whole rows, whose elements lie far apart, that it pays to transpose them first.
  bool takes_strided_rows(const Graph& graph, const Node& gather) const {
    constexpr int64_t kMinRow = 8;
    const int axis = gather.get<Indexing>().axis;
    const Steps& source = footprints_[gather.operands[0]].steps;
    const bool takes_rows = axis != gather.rank() - 1 && gather.shape().back().estimate() >= kMinRow &&
                            footprints_[gather.operands[1]].steps.back() == 0;
    const bool takes_many = 2 * gather.shape()[axis].estimate() >= graph[gather.operands[0]].shape()[axis].estimate();
    return takes_rows && takes_many && source.back() >= kMinRow;
  }

  Footprint footprint_of(const Graph& graph, Node& node) const {
    if (node.op == Op::Input) return stored_footprint(node, node.layout);
    node.layout.clear();
    if (info(node.op).op_class == OpClass::Source) return {Steps(node.rank())};
    const Footprint& first = footprints_[node.operands[0]];
    switch (node.op) {
      case Op::View:
        return {placed_steps(node.get<Placement>(), node.shape(), graph[node.operands[0]].shape(), first.steps),
                first.source_elements, first.anchor};
      case Op::Pad: return first;
      case Op::Sort:
      case Op::Gather: return stored_footprint(node, row_major(node.rank()));
      case Op::Update:
      case Op::Scatter: return written_footprint(graph, node);
      case Op::Contract: return contraction_footprint(graph, node);
      case Op::Composite: return routine::is_routine(node) ? routine_footprint(node) : attention_footprint(node);
      default: break;
    }
    Footprint best{Steps(node.rank())};
    const auto rank = [&](const Footprint& each) {
      return std::pair(std::min(spanned(node.shape(), each.steps), each.source_elements), each.anchor);
    };
    for (const NodeId operand : node.operands) {
      if (graph[operand].rank() > 0 && rank(footprints_[operand]) > rank(best)) best = footprints_[operand];
    }
    return best;
  }

  Footprint written_footprint(const Graph& graph, Node& node) const {
    const Node& base = graph[node.operands[0]];
    const bool update = node.op == Op::Update;
    if (update && node.operands.size() == 3) return {Steps(node.rank())};
    if (!update || (base.op != Op::Blank && base.op != Op::Constant)) {
      node.layout = base.layout;
      return {};
    }
    // The first piece decides: each of its dimensions passes its step to the one along which it is placed.
    const Strides dense = row_major_strides(node.shape());
    const Steps& piece = footprints_[node.operands[1]].steps;
    Steps steps(node.rank());
    for (size_t dim = 0; dim < piece.size(); ++dim) {
      const int64_t stride = std::abs(node.get<Placement>().strides[dim].estimate());
      const auto along = std::ranges::find_if(dense, [&](Size size) { return size.estimate() <= stride; });
      if (piece[dim] != 0 && along != dense.end()) steps[along - dense.begin()] = piece[dim];
    }
    return {steps};
  }

  /// Each matrix lies together, by columns.
  static Footprint routine_footprint(Node& node) {
    node.layout = row_major(node.rank());
    std::ranges::reverse(node.layout);
    return {};
  }

  /// A result lies like the query, or like the argument whose gradient it is, but always with its features innermost.
  Footprint attention_footprint(Node& node) const {
    const int argument = attention::kQuery + (attention::is_gradient(node) ? node.get<Composite>().result : 0);
    node.layout = order_by(footprints_[node.operands[argument]].steps);
    std::erase(node.layout, node.rank() - 1);
    node.layout.push_back(node.rank() - 1);
    return {};
  }

  /// For each index of a contraction, how far an operand moves.
  Steps index_steps(const Node& node, size_t operand) const {
    const Shape extents = index_extents(node);
    const std::vector<Affine>& map = node.get<Contraction>().maps[operand];
    Steps steps(extents.size());
    for (size_t index = 0; index < extents.size(); ++index) {
      for (size_t dim = 0; dim < map.size() && extents[index] > 1; ++dim) {
        steps[index] += static_cast<double>(std::abs(map[dim].coefficients[index].estimate())) *
                        footprints_[node.operands[operand]].steps[dim];
      }
    }
    return steps;
  }

  Footprint contraction_footprint(const Graph& graph, Node& node) const {
    const std::optional<MatmulShape> matmul = matmul_shape(node);
    const auto weight = [&](size_t operand) {
      const Steps steps = index_steps(node, operand);
      return std::pair(spanned(index_extents(node), steps), graph[node.operands[operand]].elements().estimate());
    };
    const size_t last = node.operands.size() - 1;
    const size_t larger = weight(last) > weight(0) ? last : 0;
    Steps steps = index_steps(node, matmul ? 1 - matmul->column_operand : larger);
    order_reduced(node, order_by(Steps(steps.begin() + node.rank(), steps.end())));
    steps.resize(node.rank());
    node.layout = order_by(steps);
    if (matmul) {
      std::erase(node.layout, matmul->column);
      node.layout.push_back(matmul->column);
    }
    return {};
  }

  static void order_reduced(Node& node, const Layout& order) {
    auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(node.attributes);
    const auto reorder = [&](Sizes& numbers, size_t first) {
      const Sizes before = numbers;
      for (size_t place = 0; place < order.size(); ++place) numbers[first + place] = before[first + order[place]];
    };
    reorder(reduced, 0);
    for (auto& map : maps) {
      for (Affine& affine : map) reorder(affine.coefficients, node.rank());
    }
  }

  std::vector<Footprint> footprints_;  ///< By node of the new graph.
};

}  // namespace

Graph choose_layouts(const Graph& graph) {
  Chooser chooser;
  Graph result = rewrite(graph, [&](Graph& partial, Node node) { return chooser.add(partial, std::move(node)); });
  for (NodeId& output : result.outputs) {
    if (result[output].op == Op::Input || result[output].op == Op::Parameter)
      output = chooser.copy(result, output, result[output].layout);
  }
  return result;
}

}  // namespace tenun
