#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// On a CPU, saves multiplications in a large float32 convolution of images with three taps, and in both its gradients,
/// by Winograd's F(4, 3): half of them along one axis, or three quarters along two, which moves more memory.
///
/// The transform mixes the inputs of a tile, so its rounding errors are relative to all of them. BoundsChecks therefore
/// measure the operands in each run, and send every result that this could harm to the direct sum. Both algorithms are
/// in the graph as masked packs, and each skips what the other takes. A GPU's schedules skip nothing, so it sums
/// directly. Needs:      layouts chosen. Guarantees: the new nodes have layouts too. A result's error is relative to
/// the sizes of its own terms, equal windows
///             of one convolution give equal results, and sums of whole numbers stay exact.
[[nodiscard]] Graph winograd(const Graph& graph, const Target& target);

}  // namespace tenun
