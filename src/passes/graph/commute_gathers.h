#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// Has a matmul take each row of a table once, where a gather has repeated the rows many times: as for the embeddings
/// of characters, or for a graph's nodes along its edges.
///
///     table[index] @ w              becomes   (table @ w)[index]
///     table[index].T @ g            becomes   table.T @ sum_by(index, g)
///     sum_by(index, g @ w)          becomes   sum_by(index, g) @ w
///
/// The last two are the gradients of the first. They are in float64, since a scatter adds its terms in order and a sum
/// may overflow where its products do not. Rows that no index names stay out of them. It is for CPUs, where a scatter
/// of rows is cheap. Needs:      nothing. The graph may have loops. Guarantees: results differ only by rounding, except
/// that an index out of range gives zeros even beside a NaN, and
///             that an infinity times terms of both signs may give an infinity in place of NaN.
[[nodiscard]] Graph commute_gathers(const Graph& graph, const Target& target);

}  // namespace tenun
