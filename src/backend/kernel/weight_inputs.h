#pragma once

#include <vector>

#include "graph/graph.h"

namespace tenun {

/// The inputs that look like a model's weights: they outlast the run, and a matrix or a filter is made from them alone.
/// None if there are only a few, since a product of two matrices of data looks the same.
std::vector<NodeId> weight_inputs(const Graph& graph);

}  // namespace tenun
