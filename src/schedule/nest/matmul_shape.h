#pragma once

#include <optional>

#include "graph/node.h"
#include "kernel/target.h"

namespace tenun {

/// A contraction seen as a batch of matmuls, as convolutions and their gradients can be.
struct MatmulShape {
  int column_operand = 1;  ///< The operand that is read in vectors. The other one's elements are broadcast.
  int column = 0;          ///< The result's dimension along which they run.
  std::vector<int> rows;   ///< The result's dimensions that only the other operand depends on.
};

/// Nothing, unless the node is a contraction that reuses the elements of both its operands.
std::optional<MatmulShape> matmul_shape(const Node& node);

bool depends_on(const std::vector<Affine>& map, int index);
/// The one dimension that depends on an index, or -1.
int only_reader(const std::vector<Affine>& map, int index);

/// The accumulators of a matmul that stay in registers.
struct RegisterTile {
  int rows = 1;
  int vectors = 1;
  int lanes = 1;

  int64_t columns() const { return int64_t{vectors} * lanes; }
};

/// The tile for a matmul with this many columns. Its width is that of the panels of a packed operand.
RegisterTile register_tile(const Target& target, DType dtype, int64_t columns);

}  // namespace tenun
