#pragma once

#include <functional>

#include "graph/graph.h"

namespace tenun {

/// Copies a graph node by node. `replace` gets the new graph and a node whose operands are already in it; it adds what
/// it likes and returns the node that stands for the old one. Dead nodes are removed.
[[nodiscard]] Graph rewrite(const Graph& graph, const std::function<NodeId(Graph&, Node)>& replace);

/// Index `index` of `count`, alone.
Affine single_index(size_t index, size_t count);

/// Rewrites a map over new indices, given the value of each old index.
std::vector<Affine> compose(const std::vector<Affine>& map, const std::vector<Affine>& old_indices, size_t count);

/// The dimension of an operand that an index walks from end to end, if it does nothing else there, or -1.
int walked_dim(const Graph& graph, const Node& node, int operand, int index);

/// The longest reduced index that walks a dimension of both operands and whose extent is a `multiple`, or -1.
int longest_shared_index(const Graph& graph, const Node& node, int64_t multiple = 1);

/// Removes the reduced indices of a contraction that have one value, as schedules need.
void drop_unit_indices(Node& contraction);

/// A view of all of `source` as it is.
Node identity_view(const Graph& graph, NodeId source);

}  // namespace tenun
