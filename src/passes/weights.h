#pragma once

#include <functional>

#include "graph/graph.h"
#include "schedule/product_shape.h"

namespace tenun {

/// Rearranged weights may take this many times the elements of their input, which windows and broadcasts would exceed.
constexpr int64_t kMostWeightGrowth = 4;

/// May add nodes to the graph, and give them to the product as operands.
using WeightRewriter = std::function<void(Graph&, Node& product, const ProductShape&, int64_t input_elements)>;

/// Rewrites each matrix product whose column operand comes from one input alone, as weights do.
[[nodiscard]] Graph rewrite_weighted_products(const Graph& graph, const WeightRewriter& rewriter);

}  // namespace tenun
