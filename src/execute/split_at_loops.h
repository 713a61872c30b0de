#pragma once

#include <vector>

#include "graph/graph.h"

namespace tenun {

/// A graph as straight-line segments and the loops between them. They pass on *values*, which are numbered from the
/// graph's input slots on.
struct SplitGraph {
  struct Use {
    int value = 0;
    bool is_last = false;
  };

  /// It has no dead nodes, and may have no outputs.
  struct Segment {
    Graph graph;
    std::vector<Use> inputs;      ///< By slot.
    std::vector<int> parameters;  ///< By slot, that of the whole graph.
    std::vector<int> outputs;
    std::vector<NodeId> origins;  ///< By node, that of the whole graph.
  };

  /// The slices follow each other in the row-major order of a value, which may hold more.
  struct Sequence {
    Use source;
    ValueType source_type;
    Size first_element = 0;
    ValueType slice;
  };

  struct State {
    Use initial;
    ValueType type;
  };

  struct Result {
    int output = 0;  ///< Of the body.
    int value = 0;
  };

  /// A loop, without what no result needs. The body's slots are the states, the sequences and the invariants, and its
  /// outputs the states and the stacks.
  struct LoopCall {
    Graph body;
    Size trips = 0;
    bool reverse = false;
    NodeId origin = 0;
    std::vector<State> states;
    std::vector<Sequence> sequences;
    /// Gives the invariant operands, and is to run as part of the body. It has no parameters.
    Segment invariants;
    std::vector<ValueType> stacked;  ///< The type of a slice, for each stack.
    std::vector<Result> results;
  };

  /// Loop n runs between segment n and the next.
  std::vector<Segment> segments;
  std::vector<LoopCall> loops;
  std::vector<int> outputs;
  int slots = 0;
  int values = 0;
};

/// Work stays between the loops where it was recorded. Views, widening casts and constants are repeated wherever they
/// are read, also in a body, so that a transposed weight is neither copied nor packed again.
/// Needs:      no dead nodes.
/// Guarantees: the last segment's last outputs are the graph's last `preconditions` ones.
[[nodiscard]] SplitGraph split_at_loops(const Graph& graph, int preconditions);

}  // namespace tenun
