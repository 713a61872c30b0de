#include "passes/graph/simplify.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/attention.h"
#include "graph/evaluate.h"
#include "graph/index.h"
#include "graph/routines.h"
#include "passes/graph/rewrite.h"
#include "platform/hash.h"

namespace tenun {
namespace {

Node filled(const Node& like, Scalar value) { return {Op::Constant, like.type, {}, value}; }

bool keeps_every_value(DType from, DType to) {
  if (from == DType::Bool) return true;
  if (is_float(from) != is_float(to) || size_of(to) <= size_of(from)) return false;
  return is_signed_integer(to) || !is_signed_integer(from);
}

/// The one placement that does what a view of a view does, if there is one.
std::optional<Placement> merged(const Node& outer, const Node& inner) {
  const auto& [strides, offset] = outer.get<Placement>();
  const Position between =
      unflatten(flatten(variables(outer.shape()), strides) + offset, inner.shape(), row_major(inner.rank()));
  const Index place = flatten(between, inner.get<Placement>().strides) + inner.get<Placement>().offset;
  Placement result{{}, place.constant()};
  for (int dim = 0; dim < outer.rank(); ++dim) {
    if (place.divides(dim)) return std::nullopt;
    result.strides.push_back(place.coefficient(dim));
  }
  return result;
}

/// Each rule either changes the node in place, or returns the existing node that is equal to it.
using Outcome = std::optional<NodeId>;

/// Whether an update puts its value's elements next to each other, in their own order and at a known place.
bool writes_one_run(const Graph& graph, const Node& update) {
  const Shape& shape = graph[update.operands[1]].shape();
  const Strides dense = row_major_strides(shape);
  const auto is_dense = [&](int dim) {
    return is_identical(shape[dim], 1) || is_identical(update.get<Placement>().strides[dim], dense[dim]);
  };
  return update.operands.size() == 2 && std::ranges::all_of(row_major(shape.size()), is_dense);
}

/// The two halves, if a node joins two values of one size end to end, as the parts of a complex value are.
std::optional<std::array<NodeId, 2>> halves_of(const Graph& graph, const Node& second) {
  if (second.op != Op::Update || graph[second.operands[0]].op != Op::Update) return std::nullopt;
  const Node& first = graph[second.operands[0]];
  if (graph[first.operands[0]].op != Op::Blank || !writes_one_run(graph, first) || !writes_one_run(graph, second))
    return std::nullopt;
  const Size half = graph[first.operands[1]].elements();
  const bool is_pair =
      is_identical(first.get<Placement>().offset, 0) && is_identical(second.get<Placement>().offset, half) &&
      is_identical(graph[second.operands[1]].elements(), half) && is_identical(second.elements(), 2 * half);
  if (!is_pair) return std::nullopt;
  return std::array{first.operands[1], second.operands[1]};
}

/// Has a view that lies within one half of a pair read that half itself.
bool read_half_of_pair(const Graph& graph, Node& view) {
  const auto halves = halves_of(graph, graph[view.operands[0]]);
  if (!halves) return false;
  const Size half = graph[halves->front()].elements();
  auto& [strides, offset] = std::get<Placement>(view.attributes);
  const auto [least, greatest] = affine_range(strides, offset, view.shape());
  const bool is_in_first = greatest < half;
  if (!is_in_first && least < half) return false;
  view.operands[0] = is_in_first ? halves->front() : halves->back();
  if (!is_in_first) offset -= half;
  return true;
}

/// Turns a stack of two views that differ only in their offsets into one view.
void join_views(const Graph& graph, Node& node) {
  const auto halves = halves_of(graph, node);
  if (!halves || node.rank() == 0 || !is_identical(node.shape()[0], 2)) return;
  const Node& first = graph[halves->front()];
  const Node& second = graph[halves->back()];
  if (first.op != Op::View || second.op != Op::View || first.operands != second.operands) return;
  Shape row = node.shape();
  row[0] = 1;
  Placement placement = first.get<Placement>();
  const bool are_alike = std::ranges::equal(first.shape(), row, is_identical) &&
                         std::ranges::equal(second.shape(), row, is_identical) &&
                         std::ranges::equal(placement.strides, second.get<Placement>().strides, is_identical);
  if (!are_alike) return;
  placement.strides[0] = second.get<Placement>().offset - placement.offset;
  node = {Op::View, node.type, first.operands, std::move(placement)};
}

Outcome simplify_view(const Graph& graph, Node& node) {
  const Node& source = graph[node.operands[0]];
  if (source.op == Op::Constant) {
    node = filled(node, source.get<Scalar>());
    return std::nullopt;
  }
  if (const auto placement = source.op == Op::View ? merged(node, source) : std::nullopt) {
    node.attributes = *placement;
    node.operands = source.operands;
  }
  if (read_half_of_pair(graph, node)) return simplify_view(graph, node);
  auto& [strides, offset] = std::get<Placement>(node.attributes);
  const Strides dense = row_major_strides(node.shape());
  for (int dim = 0; dim < node.rank(); ++dim) {
    if (node.shape()[dim] == 1) strides[dim] = dense[dim];
  }
  const bool identical = std::ranges::equal(node.shape(), graph[node.operands[0]].shape(), is_identical) &&
                         std::ranges::equal(strides, dense, is_identical);
  return identical ? Outcome(node.operands[0]) : std::nullopt;
}

Outcome simplify_elementwise(const Graph& graph, Node& node) {
  std::vector<Scalar> constants;
  for (const NodeId operand : node.operands) {
    if (graph[operand].op == Op::Constant) constants.push_back(graph[operand].get<Scalar>());
  }
  if (constants.size() == node.operands.size()) {
    node = filled(node, evaluate(node.op, node.dtype(), constants));
    return std::nullopt;
  }
  if (node.op == Op::Cast) {
    const Node& between = graph[node.operands[0]];
    if (between.op == Op::Cast && keeps_every_value(graph[between.operands[0]].dtype(), between.dtype())) {
      node.operands = between.operands;
    }
    if (graph[node.operands[0]].type == node.type) return node.operands[0];
  }
  if (node.op == Op::Mul && !constants.empty() && constants[0] == Scalar::from_integer(node.dtype(), 1)) {
    const NodeId other = node.operands[graph[node.operands[0]].op == Op::Constant ? 1 : 0];
    if (graph[other].type == node.type) return other;
  }
  return std::nullopt;
}

void simplify_contraction(Node& node) {
  auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(node.attributes);
  if (element_count(reduced) == 0) {
    node = filled(node, identity(aggregate, node.dtype()));
    return;
  }
  drop_unit_indices(node);
}

bool adds_nothing(const Node& pad, const Node& source) {
  const auto is_zero = [](Size size) { return is_identical(size, 0); };
  return std::ranges::equal(pad.shape(), source.shape(), is_identical) &&
         std::ranges::all_of(pad.get<Padding>().before, is_zero);
}

Outcome simplify_node(const Graph& graph, Node& node) {
  const auto is_empty = [&](size_t operand) { return graph[node.operands[operand]].elements() == 0; };
  if (node.elements() == 0 || (node.op == Op::Gather && is_empty(0))) node = filled(node, {node.dtype(), 0});
  if ((node.op == Op::Update || node.op == Op::Scatter) && is_empty(1)) return node.operands[0];
  const bool takes_definition = node.op == Op::Composite && !attention::is_fused(node) && !routine::is_routine(node);
  if (node.op == Op::Pack || takes_definition || (node.op == Op::Scan && node.shape()[node.get<Indexing>().axis] == 1))
    return node.operands[0];
  if (node.op == Op::Pad && adds_nothing(node, graph[node.operands[0]])) return node.operands[0];
  if (node.op == Op::Update) join_views(graph, node);
  if (node.op == Op::View) return simplify_view(graph, node);
  if (node.op == Op::Contract) simplify_contraction(node);
  return is_elementwise(node.op) ? simplify_elementwise(graph, node) : std::nullopt;
}

}  // namespace

Graph simplify(const Graph& graph) {
  std::map<Digest, NodeId> known;
  std::vector<int64_t> words;
  return rewrite(graph, [&](Graph& result, Node node) {
    if (const Outcome same = simplify_node(result, node)) return *same;
    words.clear();
    append_words(node, words);
    words.insert(words.end(), node.operands.begin(), node.operands.end());
    const auto [entry, added] = known.try_emplace(digest(std::as_bytes(std::span(words))), result.size());
    if (added) result.add(std::move(node));
    return entry->second;
  });
}

}  // namespace tenun
