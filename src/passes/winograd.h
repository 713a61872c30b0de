#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Saves multiplications in a large float32 convolution of images with three taps, and in both its gradients, by
/// Winograd's F(4, 3): half of them along one axis, or three quarters along two, which moves more memory. The
/// transforms are contractions with small tables, so no schedule knows of it.
///
/// The rounding error of a result is then relative to the inputs of its tile rather than its own, and a NaN or an
/// infinity among them can make all results of the tile NaN.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph winograd(const Graph& graph, const Target& target);

}  // namespace tenun
