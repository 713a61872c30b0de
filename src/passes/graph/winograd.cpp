#include "passes/graph/winograd.h"

#include <map>

#include "passes/graph/rewrite.h"
#include "passes/graph/winograd/gradient_guard.h"
#include "passes/graph/winograd/transform.h"
#include "passes/graph/winograd/window_guard.h"

namespace tenun {
namespace f43 {
namespace {

/// The direct sum where `direct` holds, and elsewhere the transformed one, which needs the `wanted` tiles.
Expr combine(const Convolution& convolution, Node sum, Expr direct, Expr wanted, Shared& shared) {
  const Expr mask = broadcast(direct, convolution.node);
  // The direct sums come first, so that the choice and all that follows can be an epilogue of the last transform.
  const Expr sums = masked(direct.add(std::move(sum)), mask);
  return select(mask, sums, transform(convolution, wanted, shared));
}

Expr convolve(Graph& graph, Convolution convolution, Shared& shared) {
  const Layout turned = columns_innermost(graph, convolution.node, convolution.product);
  NodeId& filter = convolution.node.operands[convolution.other_operand()];
  // A filter that changes in every run is transposed once, rather than for each point and tap.
  if (!is_lasting(graph, filter) && graph[filter].layout != turned)
    filter = graph.add({Op::Pack, graph[filter].type, {filter}, {}, turned});

  const Expr direct = pixels_to_sum_directly(graph, convolution);
  const Expr wanted = tiles_to_transform(direct, convolution);

  // The direct sum has a copy of the filter that is made only when it is needed, in the place of packed weights.
  Node copy{Op::Pack, graph[filter].type, {filter}, {}, turned};
  copy.operands.push_back(broadcast(reduce_all(Aggregate::Max, direct), copy).id);
  Node sum = convolution.node;
  sum.operands[convolution.other_operand()] = graph.add(std::move(copy));
  return combine(convolution, std::move(sum), direct, wanted, shared);
}

Expr find_filter_gradient(Graph& graph, const Convolution& convolution, Shared& shared, const Target& target) {
  const Expr direct = channels_to_sum_directly(graph, convolution, target);
  return combine(convolution, convolution.node, direct, stored(~direct), shared);
}

}  // namespace
}  // namespace f43

Graph winograd(const Graph& graph, const Target& target) {
  if (target.is_gpu()) return graph;
  f43::Shared shared;
  std::map<NodeId, NodeId> widened;  // The transforms and their guards take float32.
  return rewrite(graph, [&](Graph& result, Node node) {
    std::optional<f43::Convolution> convolution = f43::worth_transforming(result, node, target);
    if (!convolution) return result.add(std::move(node));
    for (NodeId& operand : convolution->node.operands) {
      if (result[operand].dtype() == node.dtype()) continue;
      const auto [known, added] = widened.try_emplace(operand, result.size());
      if (added) result.add({Op::Cast, {node.dtype(), result[operand].shape()}, {operand}, {}, result[operand].layout});
      operand = known->second;
    }
    if (convolution->windows[0].sums_taps) return f43::convolve(result, *convolution, shared).id;
    return f43::find_filter_gradient(result, *convolution, shared, target).id;
  });
}

}  // namespace tenun
