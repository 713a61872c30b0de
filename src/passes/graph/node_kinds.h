#pragma once

#include "graph/graph.h"

namespace tenun {

/// Whether the node is a contraction with some reduced index.
inline bool reduces(const Node& node) { return node.op == Op::Contract && !node.get<Contraction>().reduced.empty(); }

/// Whether the node is a cast to a type of more bytes.
inline bool widens(const Graph& graph, const Node& node) {
  return node.op == Op::Cast && size_of(node.dtype()) > size_of(graph[node.operands[0]].dtype());
}

/// The type that a node's elements had before they were moved and widened.
inline DType narrowest_type(const Graph& graph, NodeId id) {
  const auto pads_zeros = [](const Node& node) { return node.op == Op::Pad && node.get<Padding>().fill.bits == 0; };
  while (graph[id].op == Op::View || pads_zeros(graph[id]) || widens(graph, graph[id])) id = graph[id].operands[0];
  return graph[id].dtype();
}

}  // namespace tenun
