#pragma once

#include <functional>

#include "graph/graph.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {

/// Rearranged weights may take this many times the elements of their input, which windows and broadcasts would exceed.
constexpr int64_t kMaxWeightGrowth = 4;

/// May add nodes to the graph, and give them to the matmul as operands.
using WeightRewriter = std::function<void(Graph&, Node& matmul, const MatmulShape&, int64_t input_elements)>;

/// Rewrites each matmul whose column operand comes from one input alone, as weights do.
[[nodiscard]] Graph rewrite_weighted_matmuls(const Graph& graph, const WeightRewriter& rewriter);

}  // namespace tenun
