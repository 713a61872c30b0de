#pragma once

#include "graph/graph.h"

namespace tenun {

/// Whether the node is a contraction with some reduced index.
inline bool reduces(const Node& node) { return node.op == Op::Contract && !node.get<Contraction>().reduced.empty(); }

/// Whether the node is a cast to a type of more bytes.
inline bool widens(const Graph& graph, const Node& node) {
  return node.op == Op::Cast && size_of(node.dtype()) > size_of(graph[node.operands[0]].dtype());
}

}  // namespace tenun
