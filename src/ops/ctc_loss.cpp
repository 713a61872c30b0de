// The forward-backward algorithm, in logarithms. A sequence's states are its labels with a blank before, between and
// after them. At each time a path stays, moves to the next state, or skips a blank between two labels that differ. One
// loop sums the paths that lead to each state, and the same loop in reverse those that lead from it to the end.

#include "ops/ctc_loss.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/loop.h"
#include "ops/movement.h"
#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

Tensor never(const Tensor& like) { return constant(like, -INFINITY); }

/// `log(exp(a) + exp(b) + exp(c))`, of which the greatest term needs no exponential.
Tensor log_sum_exp(const Tensor& a, const Tensor& b, const Tensor& c) {
  const Tensor high = maximum(a, b);
  const Tensor greatest = maximum(high, c);
  const Tensor shift = where(equal(greatest, never(a)), constant(a, 0), greatest);
  return greatest + log(exp(minimum(a, b) - shift) + exp(minimum(high, c) - shift) + 1);
}

/// Moves [batch, states] by `distance` states.
Tensor shifted(const Tensor& x, int64_t distance, Scalar fill) { return prim::pad(x, x.shape(), {0, distance}, fill); }

/// The states of a batch at all times. Values broadcast to [time, batch, states].
struct Lattice {
  Tensor state;      ///< The I32 number of each.
  Tensor last;       ///< That of each sequence's last state.
  Tensor time;       ///< I32.
  Tensor duration;   ///< Of each sequence.
  Tensor classes;    ///< I32 [batch, states].
  Tensor emissions;  ///< The logarithm of the probability of each state's class.

  explicit Lattice(const Transcription& arguments) {
    const Tensor& scores = arguments.log_probabilities;
    const Shape shape{scores.dim(0), scores.dim(1), 2 * arguments.labels.dim(1) + 1};
    state = positions(DType::I32, {shape[1], shape[2]}, 1);
    last = unsqueeze(cast(arguments.label_lengths, DType::I32), 1) * 2;
    time = prim::iota(DType::I32, {shape[0], 1, 1});
    duration = unsqueeze(cast(arguments.input_lengths, DType::I32), 1);

    const Tensor is_label = is_nonzero(state & constant(state, 1)) & (state < last);
    const Tensor labels = prim::gather(arguments.labels, state / 2, 1);
    const Tensor unchecked = where(is_label, labels, size_parameter(arguments.blank));
    classes = cast(check_indices("ctc_loss", unchecked, 0, scores.dim(2)), DType::I32);
    emissions = prim::gather(scores, expand(classes, shape), 2);
  }

  /// The sums for each sequence's final time, and those for all times. Each includes its own state's emission.
  LoopValues sum_paths(bool reverse) const {
    const int64_t step = reverse ? -1 : 1;
    const Tensor origin = reverse ? last : constant(state, 0);
    const Tensor first_time = reverse ? duration - 1 : constant(time, 0);
    const Tensor is_reached =
        (state <= last) & (unequal(time, first_time) | (abs(state - origin) <= constant(state, 1)));
    const Tensor may_skip = unequal(classes, shifted(classes, 2 * step, {DType::I32, 0}));
    const Scalar nothing = Scalar::from_double(emissions.dtype(), -INFINITY);
    const auto advance = [&](const std::vector<Tensor>& states, const std::vector<Tensor>& slices) {
      const Tensor& paths = states[0];
      const Tensor skipping = where(may_skip, shifted(paths, 2 * step, nothing), never(paths));
      const Tensor arriving = log_sum_exp(paths, shifted(paths, step, nothing), skipping) + slices[0];
      const Tensor next = where(slices[1] < duration, arriving, paths);
      return LoopValues{{next}, {next}};
    };
    // A path that stays in the origin or leaves it begins in one of the first two states.
    const Tensor initial = where(equal(state, origin), constant(emissions, 0), never(emissions));
    return loop(time.dim(0), {initial}, {where(is_reached, emissions, never(emissions)), time}, reverse, advance);
  }
};

}  // namespace

CtcLoss ctc_loss(const Transcription& arguments) {
  const Lattice lattice(arguments);
  const LoopValues alpha = lattice.sum_paths(false);
  const Tensor& paths = alpha.carried[0];
  const Tensor ends_in_blank = prim::gather(paths, lattice.last, 1);
  const Tensor ends_in_label = where(is_nonzero(lattice.last), prim::gather(paths, lattice.last - 1, 1), never(paths));
  return {flatten(-log_add_exp(ends_in_blank, ends_in_label)), alpha.stacked[0]};
}

Tensor ctc_loss_backward(const Tensor& gradient, const Transcription& arguments, const CtcLoss& forward,
                         bool zeroes_infinity) {
  const Lattice lattice(arguments);
  const Tensor& scores = arguments.log_probabilities;
  const Tensor zero = constant(scores, 0);
  const Tensor losses = unsqueeze(forward.losses, 1);
  const Tensor log_beta = lattice.sum_paths(true).stacked[0];
  const Tensor posteriors = exp(forward.log_alpha + log_beta + losses - lattice.emissions);
  const Tensor by_class =
      prim::scatter(zeros(scores.dtype(), scores.shape()), expand(lattice.classes, posteriors.shape()),
                    where(lattice.state <= lattice.last, posteriors, zero), 2, Aggregate::Sum);
  const Tensor is_defined = abs(losses - scores) < constant(scores, INFINITY);
  const Tensor slopes = where(is_defined, exp(scores) - by_class, constant(scores, NAN));
  Tensor counts = lattice.time < lattice.duration;
  if (zeroes_infinity) counts = counts & ~is_equal_to(losses, INFINITY);
  return where(counts, slopes * unsqueeze(gradient, 1), zero);
}

}  // namespace tenun::ops
