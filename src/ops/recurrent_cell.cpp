#include "ops/recurrent_cell.h"

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

using Kind = RecurrentCell::Kind;

/// A GRU's workspace holds what its step keeps, and then the state before.
constexpr int kGruWorkspaceParts = 5;

void check(std::string_view name, Kind kind, const Projections& projections, const Tensor& state) {
  expect_float(name, "state", state);
  if (state.rank() != 2) throw UsageError("{}: the state {} must be [batch, width]", name, state);
  const Shape shape{state.dim(0), RecurrentCell{kind}.gates() * state.dim(1)};
  // Under autocast the projections are narrower than the state and the biases, so only widened types need agree.
  const auto expect = [&](std::string_view role, const Tensor& x, const Shape& sizes) {
    expect_shape(name, role, x, sizes);
    if (x && arithmetic_type(x.dtype()) != arithmetic_type(state.dtype())) expect_dtype(name, role, x, state.dtype());
  };
  expect("input's projection", projections.input, shape);
  expect("hidden state's projection", projections.hidden, shape);
  expect("input bias", projections.input_bias, {shape[1]});
  expect("hidden bias", projections.hidden_bias, {shape[1]});
}

Tensor biased(const Tensor& x, const Tensor& bias) { return bias ? widen(x) + widen(bias) : widen(x); }

/// `state` is an LSTM's cell, or a GRU's hidden state.
RecurrentStep take_step(std::string_view name, Kind kind, const Projections& projections, const Tensor& state) {
  check(name, kind, projections, state);
  const Recall recall = [&](const Tensor& /*hidden*/, int /*first*/, int /*count*/) {
    return biased(projections.hidden, projections.hidden_bias);
  };
  const RecurrentState before = kind == Kind::Lstm ? RecurrentState{{}, widen(state)} : RecurrentState{widen(state)};
  return recurrent_step({.kind = kind, .is_trained = true}, biased(projections.input, projections.input_bias), recall,
                        before);
}

CellGradients rounded(const StepGradients& gradients, const Tensor& by_state, DType dtype) {
  const auto by_bias = [&](const Tensor& by_projection) { return cast(sum(by_projection, {0}, false), dtype); };
  return {{cast(gradients.fresh, dtype), cast(gradients.recalled, dtype), by_bias(gradients.fresh),
           by_bias(gradients.recalled)},
          cast(by_state, dtype)};
}

}  // namespace

CellResult lstm_cell(const Projections& projections, const Tensor& cell) {
  const auto [next, kept] = take_step("lstm_cell", Kind::Lstm, projections, cell);
  return {cast(next.hidden, cell.dtype()), cast(next.cell, cell.dtype()), kept[0]};
}

CellGradients lstm_cell_backward(const RecurrentState& gradient, const Tensor& cell_before, const Tensor& workspace) {
  const auto or_zeros = [&](const Tensor& x) { return x ? widen(x) : zeros(workspace.dtype(), cell_before.shape()); };
  const StepGradients gradients = recurrent_step_backward(
      Kind::Lstm, {or_zeros(gradient.hidden), or_zeros(gradient.cell)}, {{}, widen(cell_before)}, {workspace});
  return rounded(gradients, gradients.before.cell, cell_before.dtype());
}

CellResult gru_cell(const Projections& projections, const Tensor& hidden) {
  auto [next, kept] = take_step("gru_cell", Kind::Gru, projections, hidden);
  kept.push_back(widen(hidden));
  return {cast(next.hidden, hidden.dtype()), {}, concatenate(kept, 1)};
}

CellGradients gru_cell_backward(const Tensor& gradient, const Tensor& workspace) {
  const Size width = workspace.dim(1) / kGruWorkspaceParts;
  std::vector<Tensor> parts(kGruWorkspaceParts);
  for (int part = 0; part < kGruWorkspaceParts; ++part) parts[part] = slice(workspace, 1, part * width, width);
  expect_shape("gru_cell_backward", "gradient", gradient, parts[0].shape());
  const StepGradients gradients = recurrent_step_backward(Kind::Gru, {widen(gradient)}, {parts.back()}, parts);
  return rounded(gradients, gradients.before.hidden, gradient.dtype());
}

}  // namespace tenun::ops
