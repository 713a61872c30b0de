#pragma once

#include <string>

#include "schedule/nest/lower.h"

namespace tenun {

/// The operations of the nodes that a kernel computes, in the graph's order and each once: "mm, add, relu". Empty if
/// the nodes have none, as outside a profile.
std::string name_operations(const Graph& graph, const Lowered& kernel);

}  // namespace tenun
