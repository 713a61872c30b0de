#pragma once

#include "execute/split_at_loops.h"

namespace tenun {

/// A graph that takes `count` consecutive trips of a loop, and does not depend on how many there are in all.
///
/// Its inputs are those of the call's invariants, the states, a vector with `count` slices of each sequence, and a
/// vector with room for as many of each stack. Its outputs are the states, and the latter vectors filled. The states
/// and those vectors are donated, so a backend that can will write the stacks in place.
[[nodiscard]] Graph unroll_body(const SplitGraph::LoopCall& call, int count);

}  // namespace tenun
