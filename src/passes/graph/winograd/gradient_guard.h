#pragma once

#include "kernel/target.h"
#include "passes/graph/expression.h"
#include "passes/graph/winograd/windows.h"

namespace tenun::f43 {

/// For a filter's gradient, the input channels that need the direct sum: a Bool that has the result's shape but for one
/// filter and one tap.
Expr channels_to_sum_directly(Graph& graph, const Convolution& convolution, const Target& target);

/// About the share of the direct sum's multiplications that this guard takes.
double sampled_share(const Node& node);

}  // namespace tenun::f43
