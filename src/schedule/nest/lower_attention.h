#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// How a nest that is being written reaches the graph's values.
struct NodeAccess {
  std::function<TermId(NodeId, const Position&)> read;
  std::function<void(NodeId, const Position&, TermId)> store;
};

/// Fills an empty nest with the form that `AttentionNest` describes.
/// Needs: the members are results of one fused composite of graph/attention.h.
void lower_attention(const Graph& graph, const std::vector<NodeId>& members, const NodeAccess& access, Nest& nest);

}  // namespace tenun
