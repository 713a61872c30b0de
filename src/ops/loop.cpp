#include "ops/loop.h"

#include "ops/movement.h"

namespace tenun::ops {
namespace {

/// A decoder calls its layer for one step at a time, and that step then fuses with the work around it.
LoopValues single_trip(const std::vector<Tensor>& initial, std::vector<Tensor> sequences, const Trip& trip) {
  for (Tensor& sequence : sequences)
    sequence = reshape(sequence, {sequence.shape().begin() + 1, sequence.shape().end()});
  LoopValues results = trip(initial, sequences);
  for (Tensor& slice : results.stacked) slice = unsqueeze(slice, 0);
  return results;
}

}  // namespace

LoopValues loop(Size trips, const std::vector<Tensor>& initial, const std::vector<Tensor>& sequences, bool reverse,
                const Trip& trip) {
  if (trips == 1) return single_trip(initial, sequences, trip);
  LoopScope scope(trips, initial, sequences, reverse);
  const LoopValues given = trip(scope.states(), scope.slices());
  return std::move(scope).finish(given);
}

}  // namespace tenun::ops
