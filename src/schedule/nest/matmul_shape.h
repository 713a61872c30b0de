#pragma once

#include <optional>

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

/// A contraction seen as a batch of matmuls, as convolutions and their gradients can be.
struct MatmulShape {
  int column_operand = 1;  ///< The operand that is read in vectors. The other one's elements are broadcast.
  int column = 0;          ///< The result's dimension along which they run.
  std::vector<int> rows;   ///< The result's dimensions that only the other operand depends on.

  bool has_one_row() const { return rows.empty(); }
};

/// Nothing, unless the node is a contraction that reuses the elements of both its operands, or multiplies one matrix by
/// one vector.
std::optional<MatmulShape> matmul_shape(const Node& node);

/// Whether the node is a matmul that is summed in blocks. One row does not pay for copying them, so it is summed as any
/// reduction is, unless its weights have been prepared.
bool is_blocked_matmul(const Graph& graph, const Node& node);

bool depends_on(const std::vector<Affine>& map, int index);
/// Whether it depends on several indices.
bool is_window(const Affine& affine);
/// The one dimension that depends on an index, or -1.
int only_reader(const std::vector<Affine>& map, int index);

/// The accumulators of a matmul that stay in registers.
struct RegisterTile {
  int rows = 1;
  int vectors = 1;
  int lanes = 1;

  int64_t columns() const { return int64_t{vectors} * lanes; }
};

/// The instruction that multiplies factors of these types. Bytes that have none of their own take that of I16.
std::optional<MatmulInstruction> instruction_for(const Target& target, DType left, DType right, DType accumulator);

/// How many products of these types a CPU adds to each sum with one instruction, in a matmul of this depth.
int64_t dot_length(const Target& target, DType left, DType right, DType accumulator, int64_t depth);
/// The same for a node.
int64_t dot_length(const Target& target, const Graph& graph, const Node& node, const MatmulShape& matmul);

/// The tile for a matmul with this many columns. Its width is that of the panels of a packed operand.
RegisterTile register_tile(const Target& target, DType dtype, int64_t columns);

}  // namespace tenun
