#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"

namespace tenun {

/// Throws UsageError unless the node's type and attributes agree with operands of these types.
void check_node(const Node& node, std::span<const ValueType* const> operands);

/// Throws InternalError, naming the `stage` that made the graph, unless the graph is well formed.
void verify(const Graph& graph, std::string_view stage);

}  // namespace tenun
