#include "passes/winograd.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "passes/node_kinds.h"
#include "passes/rewrite.h"
#include "schedule/product_shape.h"

namespace tenun {
namespace {

constexpr int kTaps = 3;
constexpr int kTile = 4;
constexpr int kPoints = kTile + kTaps - 1;
/// The last point is infinity. These keep the error low, and the tables for data exact in binary.
constexpr std::array<double, kPoints - 1> kFinitePoints = {0, 0.625, -0.625, 1.5, -1.5};

/// The coefficients of the product of `x - a` over the finite points but this one.
double data_entry(int point, int power) {
  std::array<double, kPoints> polynomial = {1};
  for (int other = 0; other < kPoints - 1; ++other) {
    if (other == point) continue;
    for (int degree = kPoints - 1; degree >= 0; --degree) {
      polynomial[degree] = (degree > 0 ? polynomial[degree - 1] : 0) - kFinitePoints[other] * polynomial[degree];
    }
  }
  return polynomial[power];
}

double result_entry(int point, int place) {
  if (point == kPoints - 1) return place == kTile - 1 ? 1 : 0;
  return std::pow(kFinitePoints[point], place);
}

double filter_entry(int point, int tap) {
  if (point == kPoints - 1) return tap == kTaps - 1 ? 1 : 0;
  double entry = std::pow(kFinitePoints[point], tap);
  for (int other = 0; other < kPoints - 1; ++other)
    entry /= other == point ? 1 : kFinitePoints[point] - kFinitePoints[other];
  return entry;
}

/// A product whose row operand has a dimension that it reads at `position + direction * tap + offset`. Of these two
/// indices, one is reduced, and is all that one dimension of the column operand depends on.
struct Window {
  ProductShape product;
  int position = 0;
  int tap = 0;
  int64_t direction = 1;
  int data_dim = 0;
  int other_dim = 0;
  bool sums_taps = true;  ///< Otherwise it sums the positions, as the filter's gradient does.
};

/// The one dimension that depends on an index, or -1.
int only_reader(const std::vector<Affine>& map, int index) {
  const auto reads = [&](const Affine& affine) { return affine.coefficients[index] != 0; };
  return std::ranges::count_if(map, reads) == 1 ? static_cast<int>(std::ranges::find_if(map, reads) - map.begin()) : -1;
}

int64_t index_count(const Affine& affine) {
  return std::ssize(affine.coefficients) - std::ranges::count(affine.coefficients, 0);
}

std::optional<Window> window_at(const Graph& graph, const Node& node, const ProductShape& product, int position,
                                int tap) {
  const Shape extents = index_extents(node);
  const std::vector<Affine>& data = node.get<Contraction>().maps[1 - product.column_operand];
  const std::vector<Affine>& other = node.get<Contraction>().maps[product.column_operand];
  const bool sums_taps = tap >= node.rank();
  const int summed = sums_taps ? tap : position;
  const int data_dim = only_reader(data, position);
  const int other_dim = only_reader(other, summed);
  if (extents[tap] != kTaps || sums_taps == (position >= node.rank()) || data_dim < 0 || other_dim < 0 ||
      only_reader(data, tap) != data_dim || depends_on(other, sums_taps ? position : tap)) {
    return std::nullopt;
  }
  const int64_t direction = data[data_dim].coefficients[tap];
  const bool slides = index_count(data[data_dim]) == 2 && data[data_dim].coefficients[position] == 1 &&
                      (direction == 1 || (direction == -1 && sums_taps));
  const bool whole = index_count(other[other_dim]) == 1 && other[other_dim].coefficients[summed] == 1 &&
                     other[other_dim].offset == 0 &&
                     graph[node.operands[product.column_operand]].shape()[other_dim] == extents[summed];
  return slides && whole ? std::optional(Window{product, position, tap, direction, data_dim, other_dim, sums_taps})
                         : std::nullopt;
}

/// The multiply-adds saved, less the worth of the further traffic and launches.
double gain(const Graph& graph, const Node& node, const Window& window, const Target& target) {
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const Shape extents = index_extents(node);
  const double growth = real(ceil_div(extents[window.position], kTile) * kPoints) / real(extents[window.position]);
  const double data = real(graph[node.operands[1 - window.product.column_operand]].elements());
  const double other = real(graph[node.operands[window.product.column_operand]].elements());
  const double result = real(node.elements());
  const double traffic =
      2 * growth * (data + (window.sums_taps ? result : other)) + (window.sums_taps ? 3 * other : 4 * result);
  return real(element_count(extents)) * (1 - growth / kTaps) - real(target.element_fmas) * traffic -
         3 * real(target.launch_fmas());
}

/// Matrix units are faster than the transforms, whose results they could not take.
bool suits_matrix_units(const Graph& graph, const Node& node, const Target& target) {
  return std::ranges::all_of(node.operands, [&](NodeId id) {
    while (graph[id].op == Op::View || graph[id].op == Op::Pad || widens(graph, graph[id])) id = graph[id].operands[0];
    return target.has_tiles(graph[id].dtype());
  });
}

std::optional<Window> best_window(const Graph& graph, const Node& node, const Target& target) {
  const std::optional<ProductShape> product = product_shape(node);
  if (!product || node.dtype() != DType::F32 || suits_matrix_units(graph, node, target)) return std::nullopt;
  std::optional<Window> best;
  double most = 0;
  const int indices = static_cast<int>(index_extents(node).size());
  for (int position = 0; position < indices; ++position) {
    for (int tap = 0; tap < indices; ++tap) {
      const std::optional<Window> window = window_at(graph, node, *product, position, tap);
      const double saved = window ? gain(graph, node, *window, target) : 0;
      if (saved > most) std::tie(best, most) = std::pair(window, saved);
    }
  }
  return best;
}

template <typename T>
std::vector<T> with_first(T first, std::vector<T> list) {
  list.insert(list.begin(), std::move(first));
  return list;
}

Layout with_outer_dim(Layout layout) {
  for (int& dim : layout) ++dim;
  return with_first(0, std::move(layout));
}

/// What the convolutions of a graph share.
struct Shared {
  std::map<std::vector<double>, NodeId> tables;  ///< By their entries.
  /// By source, dimension, offset, tiles and table. A convolution and its filter's gradient transform the same data.
  std::map<std::array<int64_t, 5>, NodeId> transforms;
};

class Transformer {
 public:
  Transformer(Graph& graph, Shared& shared, const Node& node, const Window& window)
      : graph_(graph),
        shared_(shared),
        node_(node),
        window_(window),
        tiles_(ceil_div(index_extents(node)[window.position], kTile)) {}

  NodeId run() {
    const NodeId products = multiply();
    return window_.sums_taps ? gather_results(products) : gather_taps(products);
  }

 private:
  NodeId scalar(Scalar value) { return graph_.add({Op::Constant, {value.dtype, {}}, {}, value}); }

  /// `entry` of each element of `positions`, which are below `count`.
  NodeId look_up(NodeId positions, int count, const std::function<double(int)>& entry) {
    const Node like = graph_[positions];
    NodeId result = scalar(Scalar::from_double(DType::F32, entry(0)));
    for (int each = 1; each < count; ++each) {
      const NodeId number = scalar(Scalar::from_integer(DType::I32, each));
      const NodeId is_here = graph_.add({Op::Eq, {DType::Bool, like.shape()}, {positions, number}, {}, like.layout});
      const NodeId value = scalar(Scalar::from_double(DType::F32, entry(each)));
      result = graph_.add({Op::Select, {DType::F32, like.shape()}, {is_here, value, result}, {}, like.layout});
    }
    return result;
  }

  NodeId table(int columns, double (*entry)(int, int)) {
    std::vector<double> entries;
    for (int each = 0; each < kPoints * columns; ++each) entries.push_back(entry(each / columns, each % columns));
    const auto [known, added] = shared_.tables.try_emplace(entries);
    if (added) {
      const NodeId positions = graph_.add({Op::Iota, {DType::I32, {kPoints, columns}}, {}, {}, row_major(2)});
      known->second = look_up(positions, kPoints * columns, [&](int each) { return entries[each]; });
    }
    return known->second;
  }

  /// For each point and tile, the sum of `length` elements along `dim` times their entries. The points lead.
  NodeId to_points(NodeId source, int dim, int64_t offset, int length, double (*entry)(int, int)) {
    const NodeId entries = table(length, entry);
    const auto [known, added] = shared_.transforms.try_emplace({source, dim, offset, tiles_, entries});
    if (!added) return known->second;
    const Node from = graph_[source];
    const size_t count = from.rank() + 2;
    Shape shape = with_first<int64_t>(kPoints, from.shape());
    shape[dim + 1] = tiles_;
    std::vector<Affine> map;
    for (int each = 0; each < from.rank(); ++each) map.push_back(single_index(each + 1, count));
    map[dim].coefficients[dim + 1] = kTile;
    map[dim].coefficients.back() = 1;
    map[dim].offset = offset;
    Contraction sum{
        Aggregate::Sum, {length}, {std::move(map), {single_index(0, count), single_index(count - 1, count)}}};
    return known->second = graph_.add({Op::Contract,
                                       {DType::F32, std::move(shape)},
                                       {source, entries},
                                       std::move(sum),
                                       with_outer_dim(from.layout)});
  }

  /// The filter with points in the place of its taps. It is elementwise, so that it folds into the packing of weights.
  NodeId filter_to_points(NodeId filter, const std::vector<Affine>& map) {
    const Node from = graph_[filter];
    const int dim = window_.other_dim;
    Layout layout = from.layout;
    std::ranges::stable_partition(layout,
                                  [&](int each) { return map[each].coefficients[window_.product.column] == 0; });
    // A filter that changes in every run is transposed once, rather than for each point and tap.
    if (from.op == Op::Input && from.get<Slot>().dying && layout != from.layout)
      filter = graph_.add({Op::Pack, from.type, {filter}, {}, layout});
    ValueType type = from.type;
    type.shape[dim] = kPoints;
    const auto add = [&](Op op, std::vector<NodeId> operands, Attributes attributes = {}) {
      return graph_.add({op, type, std::move(operands), std::move(attributes), layout});
    };
    Strides along(from.rank());
    along[dim] = 1;
    const NodeId numbers = graph_.add({Op::Iota, {DType::I32, {kPoints}}, {}, {}, row_major(1)});
    const NodeId points = graph_.add({Op::View, {DType::I32, type.shape}, {numbers}, Placement{along}, layout});
    NodeId sum = -1;
    for (int tap = 0; tap < kTaps; ++tap) {
      Placement placement{row_major_strides(from.shape())};
      placement.offset = std::exchange(placement.strides[dim], 0) * (window_.direction > 0 ? tap : kTaps - 1 - tap);
      const NodeId entries = look_up(points, kPoints, [&](int point) { return filter_entry(point, tap); });
      const NodeId term = add(Op::Mul, {add(Op::View, {filter}, placement), entries});
      sum = sum < 0 ? term : add(Op::Add, {sum, term});
    }
    return sum;
  }

  /// The same product for each point, with tiles for positions, and without the taps.
  NodeId multiply() {
    Node node = node_;
    auto& [aggregate, reduced, maps] = std::get<Contraction>(node.attributes);
    const int other = window_.product.column_operand;
    const int data = 1 - other;
    const int64_t offset = maps[data][window_.data_dim].offset - (window_.direction > 0 ? 0 : kTaps - 1);
    node.operands[data] = to_points(node.operands[data], window_.data_dim, offset, kPoints, data_entry);
    node.operands[other] = window_.sums_taps
                               ? filter_to_points(node.operands[other], maps[other])
                               : to_points(node.operands[other], window_.other_dim, 0, kTile, result_entry);
    Shape extents = index_extents(node);
    maps[data][window_.data_dim] = single_index(window_.position, extents.size());
    extents[window_.position] = tiles_;
    extents[window_.tap] = 1;
    for (auto& map : maps) {
      for (Affine& affine : map) affine.coefficients = with_first<int64_t>(0, affine.coefficients);
    }
    const Affine point = single_index(0, extents.size() + 1);
    maps[data] = with_first(point, maps[data]);
    if (window_.sums_taps) {
      maps[other][window_.other_dim] = point;
    } else {
      maps[other] = with_first(point, maps[other]);
    }
    reduced.assign(extents.begin() + node.rank(), extents.end());
    extents.resize(node.rank());
    node.type.shape = with_first<int64_t>(kPoints, extents);
    node.layout = with_outer_dim(node.layout);
    return graph_.add(std::move(node));
  }

  /// The sum over the points of their products times their entries for each place of the new dimension `dim`.
  NodeId from_points(NodeId products, Shape shape, Layout layout, int dim, std::vector<Affine> map,
                     double (*entry)(int, int)) {
    const size_t count = shape.size() + 1;
    const Affine point = single_index(count - 1, count);
    const NodeId entries = table(static_cast<int>(shape[dim]), entry);
    Contraction sum{Aggregate::Sum, {kPoints}, {with_first(point, std::move(map)), {point, single_index(dim, count)}}};
    return graph_.add(
        {Op::Contract, {DType::F32, std::move(shape)}, {products, entries}, std::move(sum), std::move(layout)});
  }

  NodeId gather_taps(NodeId products) {
    std::vector<Affine> map;
    for (int dim = 0; dim < node_.rank(); ++dim) map.push_back(single_index(dim, node_.rank() + 1));
    map[window_.tap].coefficients[window_.tap] = 0;
    return from_points(products, node_.shape(), node_.layout, window_.tap, std::move(map), filter_entry);
  }

  NodeId gather_results(NodeId products) {
    // The position is split into the tile and the place in it, and joined again by a view.
    const int dim = window_.position;
    Shape split = node_.shape();
    split[dim] = kTile;
    split.insert(split.begin() + dim, tiles_);
    Layout layout;
    for (const int each : node_.layout) {
      if (each <= dim) layout.push_back(each);
      if (each >= dim) layout.push_back(each + 1);
    }
    std::vector<Affine> map;
    for (int each = 0; each < node_.rank(); ++each)
      map.push_back(single_index(each <= dim ? each : each + 1, split.size() + 1));
    const NodeId tiled = from_points(products, split, std::move(layout), dim + 1, std::move(map), result_entry);
    Strides strides = row_major_strides(split);
    strides.erase(strides.begin() + dim);
    return graph_.add({Op::View, node_.type, {tiled}, Placement{std::move(strides)}, node_.layout});
  }

  Graph& graph_;
  Shared& shared_;
  const Node& node_;
  const Window& window_;
  int64_t tiles_;
};

}  // namespace

Graph winograd(const Graph& graph, const Target& target) {
  Shared shared;
  return rewrite(graph, [&](Graph& result, Node node) {
    const std::optional<Window> window = best_window(result, node, target);
    return window ? Transformer(result, shared, node, *window).run() : result.add(std::move(node));
  });
}

}  // namespace tenun
