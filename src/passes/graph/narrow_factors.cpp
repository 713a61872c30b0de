#include "passes/graph/narrow_factors.h"

#include "passes/graph/rewrite.h"

namespace tenun {
namespace {

/// The same value in its narrow type, or the node itself.
NodeId narrowed(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.op == Op::Cast) {
    const Node& source = graph[node.operands[0]];
    const bool only_widens = is_narrow_factor(source.dtype(), node.dtype()) && source.rank() == node.rank();
    return only_widens ? node.operands[0] : id;
  }
  const bool pads_with_zeros = node.op == Op::Pad && node.get<Padding>().fill.bits == 0;
  if (node.op != Op::View && !pads_with_zeros) return id;
  const NodeId wide = node.operands[0];
  const NodeId narrow = narrowed(graph, wide);
  if (narrow == wide) return id;
  Node moved = graph[id];
  moved.operands = {narrow};
  moved.type.dtype = graph[narrow].dtype();
  if (pads_with_zeros) std::get<Padding>(moved.attributes).fill.dtype = moved.dtype();
  return graph.add(std::move(moved));
}

}  // namespace

Graph narrow_factors(const Graph& graph) {
  return rewrite(graph, [](Graph& result, Node node) {
    if (node.op == Op::Contract && node.operands.size() == 2) {
      for (NodeId& operand : node.operands) operand = narrowed(result, operand);
    }
    return result.add(std::move(node));
  });
}

}  // namespace tenun
