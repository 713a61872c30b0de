#include "passes/graph/split_serial.h"

#include <algorithm>

#include "passes/graph/rewrite.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/lower.h"

namespace tenun {
namespace {

constexpr int64_t kLongestScan = 1024;

/// Part of a value along one axis.
NodeId slice(Graph& graph, NodeId whole, int axis, Size first, Size length) {
  Node part = identity_view(graph, whole);
  auto& [strides, offset] = std::get<Placement>(part.attributes);
  offset = first * strides[axis];
  part.type.shape[axis] = length;
  return graph.add(std::move(part));
}

NodeId reshape(Graph& graph, NodeId source, const Shape& shape) {
  return graph.add({Op::View, {graph[source].dtype(), shape}, {source}, Placement{row_major_strides(shape)}});
}

/// Whether the scatter fills a small table from a long vector, and any order gives the same result.
bool is_histogram(const Graph& graph, const Node& node, const Target& target) {
  constexpr int64_t kMinValuesAnEntry = 8;
  if (target.is_gpu() || target.threads == 1 || node.rank() != 1 || is_float(node.dtype())) return false;
  const int64_t share = graph[node.operands[1]].elements().estimate() / target.threads;
  const bool is_long =
      share >= std::max(CostModel(target).tasks.min_work, kMinValuesAnEntry * node.elements().estimate());
  return is_long && node.get<Indexing>().aggregate != Aggregate::Assign;
}

/// Each thread fills a table of its own, and those are combined.
NodeId add_histogram(Graph& graph, const Node& node, const Target& target) {
  const Aggregate aggregate = node.get<Indexing>().aggregate;
  const Size share = ceil_div(graph[node.operands[1]].elements(), target.threads);
  const auto shares = [&](NodeId whole) {
    const Scalar out_of_range = Scalar::from_integer(graph[whole].dtype(), -1);
    const ValueType type{out_of_range.dtype, {target.threads * share}};
    return reshape(graph, graph.add({Op::Pad, type, {whole}, Padding{{0}, out_of_range}}), {target.threads, share});
  };
  // The tables share no cache line.
  const Size width = node.elements() + 2 * CostModel(target).caches.line_bytes / size_of(node.dtype());
  const ValueType type{node.dtype(), {target.threads, width}};
  const NodeId empty = graph.add({Op::Constant, type, {}, identity(aggregate, node.dtype())});
  const NodeId tables = graph.add(
      {Op::Scatter, type, {empty, shares(node.operands[1]), shares(node.operands[2])}, Indexing{1, aggregate}});
  const Contraction across{aggregate, {target.threads}, {{single_index(1, 2), single_index(0, 2)}}};
  const NodeId combined = graph.add({Op::Contract, node.type, {tables}, across});
  return graph.add({combiner(aggregate), node.type, {node.operands[0], combined}});
}

NodeId add_scatter(Graph& graph, const Node& node, int64_t longest) {
  const int axis = node.get<Indexing>().axis;
  const Size length = graph[node.operands[1]].shape()[axis];
  if (length <= longest) return graph.add(node);
  NodeId base = node.operands[0];
  for (int64_t first = 0; first < length; first += longest) {
    const auto part = [&](NodeId whole) {
      return slice(graph, whole, axis, first, std::min<Size>(longest, length - first));
    };
    base = graph.add({Op::Scatter, node.type, {base, part(node.operands[1]), part(node.operands[2])}, node.attributes});
  }
  return base;
}

NodeId add_scan(Graph& graph, NodeId source, Indexing along, int64_t longest) {
  const ValueType type = graph[source].type;
  const int axis = along.axis;
  const Size length = type.shape[axis];
  if (length <= longest) return graph.add({Op::Scan, type, {source}, along});
  const auto shifted = [&](NodeId value, Size by, Size to_length) {
    ValueType result = graph[value].type;
    result.shape[axis] = to_length;
    Padding padding{Sizes(result.shape.size()), identity(along.aggregate, type.dtype)};
    padding.before[axis] = by;
    return graph.add({Op::Pad, std::move(result), {value}, std::move(padding)});
  };
  const Size chunks = ceil_div(length, longest);
  const Size chunk = length.is_symbolic() ? Size(longest) : ceil_div(length, chunks);
  const NodeId padded = shifted(source, 0, chunks * chunk);
  ValueType split = type;
  split.shape[axis] = chunk;
  split.shape.insert(split.shape.begin() + axis, chunks);
  const NodeId within = add_scan(graph, reshape(graph, padded, split.shape), {axis + 1, along.aggregate}, longest);
  const NodeId totals = add_scan(graph, slice(graph, within, axis + 1, chunk - 1, 1), along, longest);
  Node before = identity_view(graph, shifted(totals, 1, chunks));
  before.type = split;
  std::get<Placement>(before.attributes).strides[axis + 1] = 0;
  const NodeId joined = graph.add({combiner(along.aggregate), split, {graph.add(std::move(before)), within}});
  return slice(graph, reshape(graph, joined, Shape(graph[padded].shape())), axis, 0, length);
}

/// Chunks double a scan's work. On a CPU, that pays only for far more threads than rows, or for a sum so long that its
/// kernel's own blocks round too much.
bool stays_whole(const Node& scan, const Target& target) {
  constexpr int64_t kLongestBlockedSum = 4096 * kLongestScan;
  // Rows that lie side by side are shared among threads in strips of about this width.
  constexpr int64_t kStrip = 64;
  const auto [axis, aggregate, is_unique] = scan.get<Indexing>();
  if (target.is_gpu() || target.max_iterations < INT64_MAX) return false;
  const Shape& shape = scan.shape();
  if (is_float(scan.dtype()) && aggregate == Aggregate::Sum && shape[axis] > kLongestBlockedSum) return false;
  const int64_t outer = element_count({shape.begin(), shape.begin() + axis}).estimate();
  const int64_t inner = element_count({shape.begin() + axis + 1, shape.end()}).estimate();
  return 2 * outer * ceil_div(inner, kStrip) >= target.threads;
}

}  // namespace

Graph split_serial(const Graph& graph, const Target& target) {
  const int64_t longest = target.max_iterations / 2;
  return rewrite(graph, [&](Graph& result, Node node) {
    if (is_serial_scatter(node))
      return is_histogram(result, node, target) ? add_histogram(result, node, target)
                                                : add_scatter(result, node, longest);
    if (node.op == Op::Scan && !stays_whole(node, target))
      return add_scan(result, node.operands[0], node.get<Indexing>(), std::min(longest, kLongestScan));
    return result.add(std::move(node));
  });
}

}  // namespace tenun
