#include "ops/recurrent.h"

#include <array>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kLstm = "lstm";
constexpr int kLstmGates = 4;
constexpr int kCandidate = 2;
constexpr int kGruGates = 3;
constexpr int kGruKept = 5;

template <int kParts>
std::array<Tensor, kParts> split_columns(const Tensor& x) {
  const int64_t width = x.dim(1) / kParts;
  std::array<Tensor, kParts> parts;
  for (int part = 0; part < kParts; ++part) parts[part] = slice(x, 1, part * width, width);
  return parts;
}

Tensor biased(const Tensor& x, const Tensor& bias) { return bias ? x + widen(bias) : x; }

/// The derivatives of the activations, from their results.
Tensor sigmoid_slope(const Tensor& y) { return y * (1.0 - y); }
Tensor tanh_slope(const Tensor& y) { return 1.0 - y * y; }

/// For the columns of gates of this shape, whether they are those of gate `number`.
Tensor is_gate(const Shape& shape, int number) {
  const Tensor gate = positions(DType::I32, {shape[0], kLstmGates, shape[1] / kLstmGates}, 1);
  return reshape(equal(gate, constant(gate, number)), shape);
}

/// All gates at once, which can follow their product in its kernel.
Tensor activate(const Tensor& gates, const Tensor& is_candidate) {
  const Tensor squashed = tanh(gates);
  return where(is_candidate, squashed, sigmoid(gates));
}

LstmState lstm_step(const Tensor& activated, const Tensor& cell) {
  const auto [input, forget, candidate, output] = split_columns<kLstmGates>(activated);
  const Tensor kept = forget * cell;
  const Tensor next = kept + input * candidate;
  return {output * tanh(next), next};
}

/// Collects the rows of all steps. Each is put in its place when it is made, and so by the kernel that makes it.
class Rows {
 public:
  Rows(DType dtype, int64_t steps, const Shape& step) : all_(prim::blank({dtype, {steps * step[0], step[1]}})) {}

  void put(int64_t step, const Tensor& rows) {
    all_ = prim::update(all_, rows, {rows.dim(1), 1}, step * rows.elements());
  }
  const Tensor& all() const { return all_; }

 private:
  Tensor all_;
};

/// The derivatives of LSTM steps. They depend on the forward pass alone, so they are taken for all steps at once, and
/// little is left to do step by step.
class LstmSlopes {
 public:
  LstmSlopes(const Tensor& gates, const Tensor& cell_before, const Tensor& cell_after, int64_t batch) : batch_(batch) {
    const auto [input, forget, candidate, output] = split_columns<kLstmGates>(gates);
    const Tensor squashed = tanh(cell_after);
    gates_ = concatenate({candidate * sigmoid_slope(input), cell_before * sigmoid_slope(forget),
                          input * tanh_slope(candidate), squashed * sigmoid_slope(output)},
                         1);
    cell_ = output * tanh_slope(squashed);
    forget_ = forget;
    const Tensor gate = positions(DType::I32, {batch, kLstmGates, forget.dim(1)}, 1);
    is_output_gate_ = equal(gate, constant(gate, kLstmGates - 1));
  }

  /// From the gradient of the state after a step, those of its gates and of the cell before it.
  std::pair<Tensor, Tensor> backward(int64_t step, const LstmState& gradient) const {
    const auto rows = [&](const Tensor& x) { return slice(x, 0, step * batch_, batch_); };
    const auto per_gate = [&](const Tensor& x) { return prim::view(x, is_output_gate_.shape(), {x.dim(1), 0, 1}); };
    const Tensor cell = gradient.cell + gradient.hidden * rows(cell_);
    const Tensor reaching = where(is_output_gate_, per_gate(gradient.hidden), per_gate(cell));
    return {reshape(reaching, {batch_, gates_.dim(1)}) * rows(gates_), cell * rows(forget_)};
  }

 private:
  int64_t batch_;
  Tensor gates_;   ///< Of the hidden state by the output gate, and of the cell by the others.
  Tensor cell_;    ///< Of the hidden state by the cell.
  Tensor forget_;  ///< Of the cell by the one before.
  Tensor is_output_gate_;
};

void check_state(std::string_view name, const Tensor& state) {
  expect_float(name, "state", state);
  if (state.rank() != 2) throw UsageError("{}: the state {} must be [batch, width]", name, state);
}

void check_lstm(const Tensor& input, const LstmState& initial, const LstmWeights& weights) {
  if (input.rank() != 3 || input.dim(0) == 0) {
    throw UsageError("{}: the input {} must be [steps, batch, features], with at least one step", kLstm, input);
  }
  check_state(kLstm, initial.hidden);
  const DType dtype = input.dtype();
  const int64_t width = initial.hidden.dim(1);
  expect_type(kLstm, "hidden state", initial.hidden, {dtype, {input.dim(1), width}});
  expect_type(kLstm, "cell state", initial.cell, initial.hidden.type());
  expect_type(kLstm, "input weight", weights.input, {dtype, {kLstmGates * width, input.dim(2)}});
  expect_type(kLstm, "hidden weight", weights.hidden, {dtype, {kLstmGates * width, width}});
  expect_type(kLstm, "input bias", weights.input_bias, {dtype, {kLstmGates * width}});
  expect_type(kLstm, "hidden bias", weights.hidden_bias, {dtype, {kLstmGates * width}});
}

void check_cell(std::string_view name, const Projections& projections, const Tensor& state, int gates) {
  check_state(name, state);
  const Shape shape{state.dim(0), gates * state.dim(1)};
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

Tensor as_rows(const Tensor& sequence) {
  return reshape(widen(sequence), {sequence.dim(0) * sequence.dim(1), sequence.dim(2)});
}

Tensor bias_gradient(const Tensor& gates, DType dtype) { return cast(sum(gates, {0}, false), dtype); }

}  // namespace

LstmResult lstm(const Tensor& input, const LstmState& initial, const LstmWeights& weights) {
  check_lstm(input, initial, weights);
  const int64_t steps = input.dim(0);
  const int64_t batch = input.dim(1);
  const Tensor product = matmul(kLstm, as_rows(input), transpose(widen(weights.input), 0, 1));
  const Tensor projected = biased(biased(product, weights.input_bias), weights.hidden_bias);
  const Tensor recurrent = transpose(widen(weights.hidden), 0, 1);
  const Tensor is_candidate = is_gate({batch, projected.dim(1)}, kCandidate);
  LstmState state{widen(initial.hidden), widen(initial.cell)};
  Rows gates(projected.dtype(), steps, is_candidate.shape());
  Rows hidden(projected.dtype(), steps + 1, state.cell.shape());
  Rows cells(projected.dtype(), steps + 1, state.cell.shape());
  for (int64_t step = 0;; ++step) {
    cells.put(step, state.cell);
    hidden.put(step, state.hidden);
    if (step == steps) break;
    const Tensor recalled = matmul(kLstm, state.hidden, recurrent);
    const Tensor activated = activate(recalled + slice(projected, 0, step * batch, batch), is_candidate);
    gates.put(step, activated);
    state = lstm_step(activated, state.cell);
  }
  LstmHistory history{gates.all(), hidden.all(), cells.all()};
  const Tensor output = reshape(slice(history.hidden, 0, batch, steps * batch), {steps, batch, initial.hidden.dim(1)});
  const DType dtype = input.dtype();
  return {cast(output, dtype), {cast(state.hidden, dtype), cast(state.cell, dtype)}, std::move(history)};
}

LstmGradients lstm_backward(const Tensor& output_gradient, const LstmState& last_gradient, const Tensor& input,
                            const LstmWeights& weights, const LstmHistory& history) {
  check_lstm(input, last_gradient, weights);
  const int64_t steps = input.dim(0);
  const int64_t batch = input.dim(1);
  const int64_t rows = steps * batch;
  const DType dtype = input.dtype();
  expect_type(kLstm, "gradient", output_gradient, {dtype, {steps, batch, weights.hidden.dim(1)}});
  const LstmSlopes slopes(history.gates, slice(history.cells, 0, 0, rows), slice(history.cells, 0, batch, rows), batch);
  const Tensor dy = widen(output_gradient);
  const Tensor recurrent = widen(weights.hidden);
  LstmState state{widen(last_gradient.hidden), widen(last_gradient.cell)};
  Rows by_step(dy.dtype(), steps, {batch, recurrent.dim(0)});
  for (int64_t step = steps; step-- > 0;) {
    const auto [by_gates, by_cell] = slopes.backward(step, {state.hidden + select(dy, 0, step), state.cell});
    by_step.put(step, by_gates);
    state = {matmul(kLstm, by_gates, recurrent), by_cell};
  }
  const Tensor& gates = by_step.all();
  const auto weight_gradient = [&](const Tensor& x) { return cast(matmul(kLstm, transpose(gates, 0, 1), x), dtype); };
  const Tensor bias = bias_gradient(gates, dtype);
  return {cast(reshape(matmul(kLstm, gates, widen(weights.input)), input.shape()), dtype),
          {cast(state.hidden, dtype), cast(state.cell, dtype)},
          {weight_gradient(as_rows(input)), weight_gradient(slice(history.hidden, 0, 0, rows)),
           weights.input_bias ? bias : Tensor(), weights.hidden_bias ? bias : Tensor()}};
}

CellResult lstm_cell(const Projections& projections, const Tensor& cell) {
  check_cell("lstm_cell", projections, cell, kLstmGates);
  const Tensor gates = biased(widen(projections.input), projections.input_bias) +
                       biased(widen(projections.hidden), projections.hidden_bias);
  const Tensor activated = activate(gates, is_gate(gates.shape(), kCandidate));
  const LstmState next = lstm_step(activated, widen(cell));
  return {cast(next.hidden, cell.dtype()), cast(next.cell, cell.dtype()), activated};
}

CellGradients lstm_cell_backward(const LstmState& gradient, const Tensor& cell_before, const Tensor& cell_after,
                                 const Tensor& workspace) {
  const auto or_zeros = [&](const Tensor& x) { return x ? widen(x) : zeros(workspace.dtype(), cell_after.shape()); };
  const LstmSlopes slopes(workspace, widen(cell_before), widen(cell_after), cell_after.dim(0));
  const auto [wide, cell] = slopes.backward(0, {or_zeros(gradient.hidden), or_zeros(gradient.cell)});
  const DType dtype = cell_before.dtype();
  const Tensor gates = cast(wide, dtype);
  const Tensor bias = bias_gradient(wide, dtype);
  return {{gates, gates, bias, bias}, cast(cell, dtype)};
}

CellResult gru_cell(const Projections& projections, const Tensor& hidden) {
  check_cell("gru_cell", projections, hidden, kGruGates);
  const auto fresh = split_columns<kGruGates>(biased(widen(projections.input), projections.input_bias));
  const auto recalled = split_columns<kGruGates>(biased(widen(projections.hidden), projections.hidden_bias));
  const Tensor reset = sigmoid(fresh[0] + recalled[0]);
  const Tensor update = sigmoid(fresh[1] + recalled[1]);
  const Tensor candidate = tanh(fresh[2] + reset * recalled[2]);
  const Tensor gap = widen(hidden) - candidate;
  return {.hidden = cast(candidate + update * gap, hidden.dtype()),
          .cell = {},
          .workspace = concatenate({reset, update, candidate, gap, recalled[2]}, 1)};
}

CellGradients gru_cell_backward(const Tensor& gradient, const Tensor& workspace) {
  const auto [reset, update, candidate, gap, recalled] = split_columns<kGruKept>(workspace);
  expect_shape("gru_cell_backward", "gradient", gradient, gap.shape());
  const Tensor dy = widen(gradient);
  const Tensor by_update = dy * gap * sigmoid_slope(update);
  const Tensor by_candidate = dy * (1.0 - update) * tanh_slope(candidate);
  const Tensor by_reset = by_candidate * recalled * sigmoid_slope(reset);
  const Tensor input = concatenate({by_reset, by_update, by_candidate}, 1);
  const Tensor hidden = concatenate({by_reset, by_update, by_candidate * reset}, 1);
  const DType dtype = gradient.dtype();
  return {{cast(input, dtype), cast(hidden, dtype), bias_gradient(input, dtype), bias_gradient(hidden, dtype)},
          cast(dy * update, dtype)};
}

}  // namespace tenun::ops
