#include "passes/graph/pair_halves.h"

#include <algorithm>

#include "passes/graph/node_kinds.h"
#include "passes/graph/rewrite.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

constexpr int64_t kMinDepth = 16;

NodeId add_pairs(Graph& graph, NodeId source, int dim) {
  const Node from = graph[source];
  Shape shape = from.shape();
  shape[dim] /= 2;
  const auto add = [&](Op op, DType dtype, std::vector<NodeId> operands, Attributes attributes = {}) {
    return graph.add({op, {dtype, shape}, std::move(operands), std::move(attributes), from.layout});
  };
  const Strides strides = row_major_strides(from.shape());
  const auto half = [&](int64_t which) {
    const NodeId part = add(Op::View, DType::F32, {source}, Placement{strides, which * shape[dim] * strides[dim]});
    return add(Op::Bitcast, DType::U32, {part});
  };
  // A widened bfloat16 has its lower half clear.
  const NodeId sixteen = graph.add({Op::Constant, {DType::U32, {}}, {}, Scalar{DType::U32, 16}});
  const NodeId lower = add(Op::Shr, DType::U32, {half(0), sixteen});
  return add(Op::Or, DType::U32, {lower, half(1)});
}

}  // namespace

bool suits_pairs(const Graph& graph, const Node& node, const Target& target) {
  return target.has_pair_dot && node.dtype() == DType::F32 && matmul_shape(node) &&
         element_count(node.get<Contraction>().reduced) >= kMinDepth &&
         std::ranges::all_of(node.operands, [&](NodeId id) { return narrowest_type(graph, id) == DType::BF16; });
}

Graph pair_halves(const Graph& graph, const Target& target) {
  if (!target.has_pair_dot) return graph;
  return rewrite(graph, [&](Graph& result, Node node) {
    if (!suits_pairs(result, node, target)) return result.add(std::move(node));
    const int best = longest_shared_index(result, node, 2);
    if (best < 0) return result.add(std::move(node));
    Node paired = node;
    for (const int operand : {0, 1})
      paired.operands[operand] = add_pairs(result, node.operands[operand], walked_dim(result, node, operand, best));
    std::get<Contraction>(paired.attributes).reduced[best - node.rank()] /= 2;
    return result.add(std::move(paired));
  });
}

}  // namespace tenun
