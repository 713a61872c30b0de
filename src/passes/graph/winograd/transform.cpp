#include "passes/graph/winograd/transform.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "passes/graph/rewrite.h"
#include "passes/graph/winograd/tables.h"

namespace tenun::f43 {
namespace {

using Entries = double (*)(int, int);

template <typename List>
List with(List list, int64_t place, typename List::value_type item) {
  list.insert(list.begin() + place, std::move(item));
  return list;
}

/// Each window puts a dimension of points in front of those of the transformed operands and of their product.
class Transformer {
 public:
  Transformer(Graph& graph, Shared& shared, const Convolution& convolution)
      : graph_(graph),
        shared_(shared),
        node_(convolution.node),
        product_(convolution.product),
        windows_(convolution.windows) {}

  NodeId run(Expr wanted) {
    Node products = node_;
    NodeId& other = products.operands[product_.column_operand];
    if (windows_[0].sums_taps) other = filter_to_points(other);
    for (int done = 0; done < std::ssize(windows_); ++done) multiply_at_points(products, done);
    return gather(masked(wanted.add(std::move(products)), wanted).id);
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

  NodeId table(int columns, Entries entry) {
    std::vector<double> entries;
    for (int each = 0; each < kPoints * columns; ++each) entries.push_back(entry(each / columns, each % columns));
    const auto [known, added] = shared_.tables.try_emplace(entries);
    if (added) {
      const NodeId positions = graph_.add({Op::Iota, {DType::I32, {kPoints, columns}}, {}, {}, row_major(2)});
      known->second = look_up(positions, kPoints * columns, [&](int each) { return entries[each]; });
    }
    return known->second;
  }

  /// The layout with a dimension of points, when it has `done` of them already.
  Layout with_points(Layout layout, int done) const {
    // The points of two axes are too many streams of memory, so a tile's stay together.
    const int64_t place = windows_.size() > 1 ? std::ssize(layout) - 1 - done : 0;
    for (int& dim : layout) ++dim;
    return with(std::move(layout), place, 0);
  }

  /// For each point and tile, the sum of `length` elements along `dim` times their entries.
  NodeId to_points(NodeId source, int done, int dim, Size offset, Size tiles, int length, Entries entry) {
    dim += done;
    const NodeId entries = table(length, entry);
    const auto [known, added] = shared_.transforms.try_emplace({source, dim, offset, tiles, entries});
    if (!added) return known->second;
    const Node from = graph_[source];
    const size_t count = from.rank() + 2;
    Shape shape = with(from.shape(), 0, kPoints);
    shape[dim + 1] = tiles;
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
                                       with_points(from.layout, done)});
  }

  /// The filter with points in the place of its taps. It is elementwise, so that it folds into the packing of weights.
  NodeId filter_to_points(NodeId filter) {
    const Node from = graph_[filter];
    const Layout layout = columns_innermost(graph_, node_, product_);
    ValueType type = from.type;
    for (const Window& window : windows_) type.shape[window.other_dim] = kPoints;
    const auto add = [&](Op op, std::vector<NodeId> operands, Attributes attributes = {}) {
      return graph_.add({op, type, std::move(operands), std::move(attributes), layout});
    };
    const std::function<NodeId(size_t, const Placement&)> mix = [&](size_t done, const Placement& taps) {
      if (done == windows_.size()) return add(Op::View, {filter}, taps);
      const Window& window = windows_[done];
      Strides along(from.rank());
      along[window.other_dim] = 1;
      const NodeId numbers = graph_.add({Op::Iota, {DType::I32, {kPoints}}, {}, {}, row_major(1)});
      const NodeId points = graph_.add({Op::View, {DType::I32, type.shape}, {numbers}, Placement{along}, layout});
      NodeId sum = -1;
      for (int tap = 0; tap < kTaps; ++tap) {
        Placement one = taps;
        one.offset += std::exchange(one.strides[window.other_dim], 0) * (window.direction > 0 ? tap : kTaps - 1 - tap);
        const NodeId entries = look_up(points, kPoints, [&](int point) { return filter_entry(point, tap); });
        const NodeId term = add(Op::Mul, {mix(done + 1, one), entries});
        sum = sum < 0 ? term : add(Op::Add, {sum, term});
      }
      return sum;
    };
    return mix(0, {row_major_strides(from.shape())});
  }

  /// Makes it the same product for each point of one more window, with tiles for positions, and without the taps.
  void multiply_at_points(Node& node, int done) {
    const Window& window = windows_[done];
    auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(node.attributes);
    const int other = product_.column_operand;
    const int data = 1 - other;
    Shape extents = index_extents(node);
    Size& tiles = extents[window.position + done];
    tiles = ceil_div(tiles, kTile);
    extents[window.tap + done] = 1;
    Affine& sliding = maps[data][window.data_dim + done];
    const Size offset = sliding.offset - (window.direction > 0 ? 0 : kTaps - 1);
    sliding = single_index(window.position + done, extents.size());
    for (auto& map : maps) {
      for (Affine& affine : map) affine.coefficients = with(affine.coefficients, 0, 0);
    }
    const Affine point = single_index(0, extents.size() + 1);
    node.operands[data] = to_points(node.operands[data], done, window.data_dim, offset, tiles, kPoints, data_entry);
    maps[data] = with(maps[data], 0, point);
    if (window.sums_taps) {
      maps[other][window.other_dim] = point;
    } else {
      node.operands[other] = to_points(node.operands[other], done, window.other_dim, 0, tiles, kTile, result_entry);
      maps[other] = with(maps[other], 0, point);
    }
    reduced.assign(extents.begin() + node.rank(), extents.end());
    extents.resize(node.rank());
    node.type.shape = with(extents, 0, kPoints);
    node.layout = with_points(node.layout, done);
  }

  /// Sums over the first dimension, of points, into a new one of `length` places, which follows `dim` of the others.
  NodeId from_points(NodeId source, int dim, int length, Entries entry) {
    const Node from = graph_[source];
    const Shape shape = with(Shape{from.shape().begin() + 1, from.shape().end()}, dim + 1, length);
    Layout layout;
    for (const int each : from.layout) {
      if (each > 0 && each - 1 <= dim) layout.push_back(each - 1);
      if (each - 1 >= dim) layout.push_back(each);
    }
    const size_t count = shape.size() + 1;
    std::vector<Affine> map = {single_index(count - 1, count)};
    for (int each = 0; each + 1 < from.rank(); ++each)
      map.push_back(single_index(each <= dim ? each : each + 1, count));
    Contraction sum{Aggregate::Sum, {kPoints}, {map, {map[0], single_index(dim + 1, count)}}};
    return graph_.add(
        {Op::Contract, {DType::F32, shape}, {source, table(length, entry)}, std::move(sum), std::move(layout)});
  }

  /// Each window's dimension comes split into the tile and the place in it, and a view joins the two.
  NodeId gather(NodeId products) {
    Layout dims = row_major(node_.rank());  // Where each of the node's lies by now, after the points.
    for (int left = static_cast<int>(windows_.size()); left-- > 0;) {
      const Window& window = windows_[left];
      const int split = dims[window.sums_taps ? window.position : window.tap];
      products = window.sums_taps ? from_points(products, left + split, kTile, result_entry)
                                  : from_points(products, left + split, kTaps, filter_entry);
      for (int& dim : dims) dim += dim >= split ? 1 : 0;
    }
    const Strides dense = row_major_strides(graph_[products].shape());
    Strides strides;
    for (const int dim : dims) strides.push_back(dense[dim]);
    return graph_.add({Op::View, node_.type, {products}, Placement{std::move(strides)}, node_.layout});
  }

  Graph& graph_;
  Shared& shared_;
  const Node& node_;
  const MatmulShape& product_;
  const std::vector<Window>& windows_;
};

}  // namespace

Layout columns_innermost(const Graph& graph, const Node& node, const MatmulShape& product) {
  const std::vector<Affine>& map = node.get<Contraction>().maps[product.column_operand];
  Layout layout = graph[node.operands[product.column_operand]].layout;
  std::ranges::stable_partition(layout, [&](int dim) { return map[dim].coefficients[product.column] == 0; });
  return layout;
}

Expr transform(const Convolution& convolution, Expr wanted, Shared& shared) {
  return {wanted.graph, Transformer(*wanted.graph, shared, convolution).run(wanted)};
}

}  // namespace tenun::f43
