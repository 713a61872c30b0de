#include "ops/recurrent.h"

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/loop.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "recurrent layer";
using Kind = RecurrentCell::Kind;
using Tensors = std::vector<Tensor>;

void check(const RecurrentLayer& layer, const Tensor& input, const RecurrentState& state) {
  if (input.rank() != 3) throw UsageError("{}: the input {} must be [steps, batch, features]", kName, input);
  const RecurrentWeights& weights = layer.weights;
  if (weights.hidden.rank() != 2) throw UsageError("{}: the hidden weight {} is no matrix", kName, weights.hidden);
  const DType dtype = input.dtype();
  const Size width = weights.hidden.dim(1);
  const Size rows = layer.cell.gates() * width;
  expect_float(kName, "input", input);
  expect_type(kName, "input weight", weights.input, {dtype, {rows, input.dim(2)}});
  expect_type(kName, "hidden weight", weights.hidden, {dtype, {rows, width}});
  expect_type(kName, "input bias", weights.input_bias, {dtype, {rows}});
  expect_type(kName, "hidden bias", weights.hidden_bias, {dtype, {rows}});
  expect_type(kName, "hidden state", state.hidden, {dtype, {input.dim(1), width}});
  expect_type(kName, "cell state", state.cell, {dtype, {input.dim(1), width}});
  expect_type(kName, "peephole weight", layer.cell.peepholes, {dtype, {3 * width}});
  expect_shape(kName, "list of lengths", layer.lengths, {input.dim(1)});
}

Tensors listed(const RecurrentState& state) {
  return state.cell ? Tensors{state.hidden, state.cell} : Tensors{state.hidden};
}
RecurrentState state_of(std::span<const Tensor> list) { return {list[0], list.size() > 1 ? list[1] : Tensor()}; }

Tensors cast_all(Tensors list, DType dtype) {
  for (Tensor& x : list) x = cast(x, dtype);
  return list;
}

Tensor as_rows(const Tensor& sequence) {
  return reshape(widen(sequence), {sequence.dim(0) * sequence.dim(1), sequence.dim(2)});
}

Tensor biased(const Tensor& x, const Tensor& bias) { return bias ? x + widen(bias) : x; }

/// From the state after each step, the one before it.
Tensor states_before(const Tensor& after, const Tensor& initial, bool reverse) {
  const Tensor first = unsqueeze(initial, 0);
  const Tensor others = slice(after, 0, reverse ? 1 : 0, after.dim(0) - 1);
  return concatenate(reverse ? Tensors{others, first} : Tensors{first, others}, 0);
}

/// Where samples differ in length, it tells which have not ended: from a loop's sequences, or a trip's `slices`.
class Lengths {
 public:
  /// Adds a last one to the loop's sequences, if need be.
  Lengths(const Tensor& lengths, Tensors& sequences) : vary_(lengths) {
    if (!vary_) return;
    const Shape grid{sequences[0].dim(0), lengths.dim(0), 1};
    sequences.push_back(positions(DType::I64, grid, 0) < cast(unsqueeze(lengths, 1), DType::I64));
  }

  Tensor choose(const Tensors& slices, const Tensor& inside, const Tensor& outside) const {
    return vary_ ? where(slices.back(), inside, outside) : inside;
  }
  Tensors choose(const Tensors& slices, Tensors inside, const Tensors& outside) const {
    for (size_t place = 0; place < inside.size(); ++place)
      inside[place] = choose(slices, inside[place], outside[place]);
    return inside;
  }
  Tensor or_zero(const Tensors& slices, const Tensor& inside) const {
    return choose(slices, inside, constant(inside, 0));
  }

 private:
  bool vary_;
};

}  // namespace

RecurrentResult recur(const RecurrentLayer& layer, const Tensor& input, const RecurrentState& initial) {
  check(layer, input, initial);
  const RecurrentWeights& weights = layer.weights;
  const Size steps = input.dim(0);
  const Size width = weights.hidden.dim(1);
  const bool resets_bias = layer.cell.kind == Kind::Gru && !layer.cell.resets_state;
  Tensor fresh = biased(matmul(kName, as_rows(input), transpose(widen(weights.input), 0, 1)), weights.input_bias);
  if (!resets_bias) fresh = biased(fresh, weights.hidden_bias);
  Tensors sequences{reshape(fresh, {steps, input.dim(1), fresh.dim(1)})};
  const Lengths lengths(layer.lengths, sequences);

  const Recall recall = [&](const Tensor& hidden, int first, int count) {
    const Tensor weight = slice(transpose(widen(weights.hidden), 0, 1), 1, first * width, count * width);
    return biased(matmul(kName, hidden, weight), resets_bias ? weights.hidden_bias : Tensor());
  };
  // The history is the state after each step, and then what the step has kept.
  const auto take_step = [&](const Tensors& before, const Tensors& slices) {
    const auto [next, kept] = recurrent_step(layer.cell, slices[0], recall, state_of(before));
    Tensors after = lengths.choose(slices, listed(next), before);
    if (!layer.cell.is_trained) return LoopValues{after, {after[0]}};
    Tensors stacked = after;
    stacked.insert(stacked.end(), kept.begin(), kept.end());
    return LoopValues{std::move(after), std::move(stacked)};
  };
  const auto [last, stacks] =
      loop(steps, cast_all(listed(initial), fresh.dtype()), sequences, layer.reverse, take_step);
  return {cast(lengths.or_zero(sequences, stacks[0]), input.dtype()), state_of(cast_all(last, input.dtype())),
          layer.cell.is_trained ? stacks : Tensors()};
}

RecurrentGradients recur_backward(const RecurrentLayer& layer, const Tensor& input, const RecurrentState& initial,
                                  const Tensors& history, const Tensor& output_gradient,
                                  const RecurrentState& last_gradient) {
  check(layer, input, last_gradient);
  const RecurrentWeights& weights = layer.weights;
  const DType dtype = input.dtype();
  expect_type(kName, "gradient", output_gradient, {dtype, history[0].shape()});
  Tensors sequences = history;
  for (size_t place = 0; const Tensor& first : listed(initial)) {
    sequences[place] = states_before(history[place], widen(first), layer.reverse);
    ++place;
  }
  sequences.push_back(widen(output_gradient));
  const Lengths lengths(layer.lengths, sequences);
  const bool projections_differ = layer.cell.kind == Kind::Gru;

  const auto undo_step = [&](const Tensors& after, const Tensors& slices) {
    RecurrentState gradient = state_of(after);
    gradient.hidden = gradient.hidden + slices[history.size()];
    const RecurrentState before = state_of(std::span(slices).first(after.size()));
    const Tensors kept(slices.begin() + std::ssize(after), slices.begin() + std::ssize(history));
    auto [by_fresh, by_recalled, by_before] = recurrent_step_backward(layer.cell.kind, gradient, before, kept);
    Tensors stacked{lengths.or_zero(slices, by_recalled)};
    if (projections_differ) stacked.push_back(lengths.or_zero(slices, by_fresh));
    const Tensor through_gates = matmul(kName, stacked[0], widen(weights.hidden));
    by_before.hidden = by_before.hidden ? by_before.hidden + through_gates : through_gates;
    return LoopValues{lengths.choose(slices, listed(by_before), after), stacked};
  };
  const Tensors last = cast_all(listed(last_gradient), arithmetic_type(dtype));
  const auto [by_initial, stacks] = loop(input.dim(0), last, sequences, !layer.reverse, undo_step);

  const Tensor by_recalled = as_rows(stacks.front());
  const Tensor by_fresh = as_rows(stacks.back());
  const auto by_weight = [&](const Tensor& by_projection, const Tensor& projected) {
    return cast(matmul(kName, transpose(by_projection, 0, 1), as_rows(projected)), dtype);
  };
  const auto by_bias = [&](const Tensor& by_projection, const Tensor& bias) {
    return bias ? cast(sum(by_projection, {0}, false), dtype) : Tensor();
  };
  return {cast(reshape(matmul(kName, by_fresh, widen(weights.input)), input.shape()), dtype),
          state_of(cast_all(by_initial, dtype)),
          {by_weight(by_fresh, input), by_weight(by_recalled, sequences[0]), by_bias(by_fresh, weights.input_bias),
           by_bias(by_recalled, weights.hidden_bias)}};
}

}  // namespace tenun::ops
