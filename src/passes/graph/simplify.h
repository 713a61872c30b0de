#pragma once

#include "graph/graph.h"

namespace tenun {

/// Folds constants, views of views or of pairs and casts that lose nothing, and shares equal nodes. No value changes.
/// Guarantees: every empty value is a constant, no gather or scatter has an empty operand, no update is empty, and
///             every reduced index and every scan has at least two values.
[[nodiscard]] Graph simplify(const Graph& graph);

}  // namespace tenun
