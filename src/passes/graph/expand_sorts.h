#pragma once

#include "graph/graph.h"
#include "kernel/target.h"

namespace tenun {

bool has_sorts(const Graph& graph);

/// What a backend can do beyond the other primitives.
struct SortAbilities {
  const Target* cpu = nullptr;  ///< A target that has kernels for the methods of `Sorting`.
  bool sorts_integers = false;  ///< Whether it takes a sort of whole rows of ascending integers as it is.
};

/// Chooses an algorithm for each sort, and writes it out. A recorded sort is one node at any size, so it is cheap to
/// record, and its graph keeps its structure when sizes change.
/// Needs: a graph as recorded.
/// Guarantees: the only sorts are those that the backend is able to take.
[[nodiscard]] Graph expand_sorts(const Graph& graph, SortAbilities abilities);

}  // namespace tenun
