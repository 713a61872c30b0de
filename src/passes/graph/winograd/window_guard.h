#pragma once

#include "passes/graph/expression.h"
#include "passes/graph/winograd/windows.h"

namespace tenun::f43 {

/// For a convolution or its input's gradient, the pixels of the result that need the direct sum: a Bool that has the
/// result's shape but for one channel.
Expr pixels_to_sum_directly(Graph& graph, const Convolution& convolution);

/// From those, the tiles that have any other pixel.
Expr tiles_to_transform(Expr direct, const Convolution& convolution);

}  // namespace tenun::f43
