#pragma once

#include <array>
#include <map>
#include <vector>

#include "graph/index.h"
#include "passes/graph/expression.h"
#include "passes/graph/winograd/windows.h"

namespace tenun::f43 {

/// What the convolutions of a graph share.
struct Shared {
  std::map<std::vector<double>, NodeId> tables;  ///< By their entries.
  /// By source, dimension, offset, tiles and table. A convolution and its filter's gradient transform the same data.
  std::map<std::tuple<NodeId, int, Index, Index, NodeId>, NodeId> transforms;
};

/// The layout of a product's column operand, with the columns moved innermost.
Layout columns_innermost(const Graph& graph, const Node& node, const MatmulShape& product);

/// The convolution by way of products at Winograd's points. The transforms are contractions with small tables, so no
/// schedule knows of them. `wanted` has the result's dimensions, with tiles for positions, and size 1 along its columns
/// and taps. The results of which it is false are undefined.
Expr transform(const Convolution& convolution, Expr wanted, Shared& shared);

}  // namespace tenun::f43
