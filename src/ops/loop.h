#pragma once

#include <functional>
#include <vector>

#include "record/loop_scope.h"

namespace tenun::ops {

/// From the states and this trip's slice of each sequence, the next states and a slice for each stack. It is called
/// once, on tensors that stand for those of any trip and cannot be read. It may use tensors from outside.
using Trip = std::function<LoopValues(const std::vector<Tensor>& states, const std::vector<Tensor>& slices)>;

/// Gives the last states, and the stacks. Sequences and stacks have a position for each trip in their first dimension,
/// which a `reverse` loop takes from the last to the first.
LoopValues loop(Size trips, const std::vector<Tensor>& initial, const std::vector<Tensor>& sequences, bool reverse,
                const Trip& trip);

}  // namespace tenun::ops
