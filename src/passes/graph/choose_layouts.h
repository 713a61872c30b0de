#pragma once

#include "graph/graph.h"

namespace tenun {

/// Gives every node a layout. A matmul puts its columns innermost, so convolutions come out channels last, and
/// all else follows its largest and latest operand, so that it can be fused with it and nothing is transposed. Reduced
/// indices are put in the order of the operand's memory too.
/// Needs:      a simplified graph.
/// Guarantees: the base of an update or a scatter is blank or has the result's layout, which is row-major under a
/// shift;
///             no base is a parameter, and no output is an input or a parameter.
[[nodiscard]] Graph choose_layouts(const Graph& graph);

}  // namespace tenun
