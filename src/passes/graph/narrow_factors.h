#pragma once

#include "graph/graph.h"

namespace tenun {

/// Takes a conversion that a product does by itself out of its operand, for programs that widen their values first, as
/// ONNX models and `x.float() @ w.float()` do. No value changes.
/// Needs:      no layouts yet.
/// Guarantees: no factor is a narrow one, widened and then only viewed or padded with zeros.
[[nodiscard]] Graph narrow_factors(const Graph& graph);

}  // namespace tenun
