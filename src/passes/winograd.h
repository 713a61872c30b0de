#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Halves the multiplications of a large float32 convolution with three taps along some axis, and of both its
/// gradients, by Winograd's F(4, 3) along that axis. The transforms are contractions with small tables, so no schedule
/// knows of it. Transforming a second axis would save more arithmetic, but move much more memory.
///
/// The rounding error of a result is then relative to the six inputs of its tile rather than its own three, and a NaN
/// or an infinity among them can make all four results of the tile NaN.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph winograd(const Graph& graph, const Target& target);

}  // namespace tenun
