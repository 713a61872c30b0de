#pragma once

#include <string>
#include <vector>

#include "graph/node.h"
#include "platform/hash.h"

namespace tenun {

/// A pure computation. Every node stands after its operands.
struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;

  NodeId add(Node node) {
    nodes.push_back(std::move(node));
    return size() - 1;
  }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
};

/// What a loop runs for each trip. It has no parameters.
struct LoopBody {
  explicit LoopBody(Graph computation);

  Graph graph;
  Digest digest;  ///< Of all that defines the graph.
};

/// For each node, whether an output depends on it.
std::vector<bool> live_nodes(const Graph& graph);
/// The same computation with just these nodes, in this order.
[[nodiscard]] Graph with_nodes(const Graph& graph, const std::vector<NodeId>& order);
[[nodiscard]] Graph remove_dead_nodes(const Graph& graph);

/// One line a node, such as `%2 = view f32[3,2] %0 strides [1,3] offset 0`, then `return %2`. A loop's line ends in
/// its body between braces, or in `body of %2` where an earlier node has the same.
std::string to_text(const Graph& graph);

}  // namespace tenun
