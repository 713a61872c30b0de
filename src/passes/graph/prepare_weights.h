#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Stores weights in the order in which their contraction reads them. A plan keeps the result for as long as its input
/// does not change, and contractions that read the same weights alike share it, however many rows they have.
///
/// - On a CPU, a matmul's column operand becomes panels, in which the factors of one dot instruction lie side by side.
/// - On a GPU, a convolution's filter gets its taps in the order in which they are summed, and its columns last.
/// - On a CPU, the small operand of any other product, such as a depthwise filter, is turned to be read in vectors.
///
/// A matmul's weights come from one input alone. No operand of a symbolic size is touched, nor a matrix that is larger
/// than the caches and meets a single row, since memory's speed limits that product in any order.
/// Needs:      layouts chosen.
/// Guarantees: the new nodes have layouts too.
[[nodiscard]] Graph prepare_weights(const Graph& graph, const Target& target);

}  // namespace tenun
