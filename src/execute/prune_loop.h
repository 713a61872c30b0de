#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tenun {

/// What is left of a loop if only some of its results are read.
struct PrunedLoop {
  /// It has no dead nodes. Its slots are the places in `operands`, and its outputs the states and then the stacks.
  Graph body;
  /// The operands that are still needed, by their places in the loop's node: the carried, the sliced and the invariant.
  std::vector<int> operands;
  int carried = 0;
  int sliced = 0;
  /// For each of the results that are read, its output in the new body.
  std::vector<int> results;
};

[[nodiscard]] PrunedLoop prune_loop(const Loop& loop, std::span<const int> results);

}  // namespace tenun
