#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun::f43 {

/// A dimension that a product's row operand is read along at `position + direction * tap + offset`. Of these two
/// indices, one is reduced, and is all that one dimension of the column operand depends on.
struct Window {
  int position = 0;
  int tap = 0;
  int64_t direction = 1;
  int data_dim = 0;
  int other_dim = 0;
  bool sums_taps = true;  ///< Otherwise it sums the positions, as the filter's gradient does.
};

/// The windows of a node that are worth transforming, outermost in memory first: none, one, or two of one kind.
std::vector<Window> best_windows(const Graph& graph, const Node& node, const Target& target);

}  // namespace tenun::f43
