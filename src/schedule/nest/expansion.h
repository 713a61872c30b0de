#pragma once

#include "graph/graph.h"
#include "kernel/target.h"
#include "schedule/nest/nest.h"

namespace tenun {

// A matmul's second factor is an *expansion* if the matrices of a small batch are all computed from the same loads, as
// Winograd's transform makes 36 from the 9 taps of a filter. With few rows, storing them takes longer than multiplying
// them. A CPU's task then takes the whole batch, and computes a block of all its matrices just before it uses them.

/// The steps of such a block for one panel of columns, or 0 if the factor should be stored.
int64_t expanded_depth(const Target& target, DType dtype, int64_t batch, int64_t rows, int64_t columns);

/// Whether the node is a matmul that computes its second factor so, if that is left unstored.
bool expands_factor(const Graph& graph, const Node& node, const Target& target);

struct Expansion {
  std::vector<int> axes;  ///< The Parallel ones that number the matrices.
  int64_t depth = 0;
};

/// The same for a nest.
std::optional<Expansion> find_expansion(const Nest& nest, const Target& target);

}  // namespace tenun
