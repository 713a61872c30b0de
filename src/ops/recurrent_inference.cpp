#include "ops/recurrent_inference.h"

#include <algorithm>

#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "recurrent layer";
using Cell = RecurrentLayer::Cell;

class Stepper {
 public:
  Stepper(const RecurrentLayer& layer, int64_t width) : layer_(layer), width_(width) {}

  /// `x` is the input's product with its weight, with the biases that `adds_late` does not hold back.
  void step(const Tensor& x, Tensor& hidden, Tensor& cell) const {
    if (layer_.cell == Cell::Plain) hidden = activate(0, x + product(hidden, 0, 1));
    if (layer_.cell == Cell::Gru) hidden = gru(x, hidden);
    if (layer_.cell == Cell::Lstm) lstm(x + product(hidden, 0, 4), hidden, cell);
  }

  bool adds_late() const { return layer_.cell == Cell::Gru && layer_.resets_product; }

 private:
  Tensor gates(const Tensor& x, int first, int count = 1) const { return slice(x, -1, first * width_, count * width_); }

  Tensor product(const Tensor& hidden, int first, int count) const {
    return matmul(kName, hidden, gates(transpose(layer_.hidden_weight, 0, 1), first, count));
  }

  Tensor activate(int which, const Tensor& x) const {
    return layer_.activations[which](layer_.clip ? clamp(x, -layer_.clip, layer_.clip) : x);
  }

  Tensor gru(const Tensor& x, const Tensor& hidden) const {
    const Tensor recalled = adds_late() ? product(hidden, 0, 3) + layer_.hidden_bias : product(hidden, 0, 2);
    const Tensor update = activate(0, gates(x, 0) + gates(recalled, 0));
    const Tensor reset = activate(0, gates(x, 1) + gates(recalled, 1));
    const Tensor past = adds_late() ? reset * gates(recalled, 2) : product(reset * hidden, 2, 1);
    return (1.0 - update) * activate(1, gates(x, 2) + past) + update * hidden;
  }

  void lstm(const Tensor& sums, Tensor& hidden, Tensor& cell) const {
    const auto gate = [&](int which) {
      return activate(
          0, layer_.peepholes ? gates(sums, which) + gates(layer_.peepholes, which) * cell : gates(sums, which));
    };
    const Tensor input = gate(0);
    const Tensor forget = layer_.couples_gates ? 1.0 - input : gate(2);
    cell = forget * cell + input * activate(1, gates(sums, 3));
    hidden = gate(1) * layer_.activations[2](cell);
  }

  const RecurrentLayer& layer_;
  int64_t width_;
};

}  // namespace

Recurred recur(const RecurrentLayer& layer, const Tensor& input, Tensor hidden, Tensor cell, const Tensor& lengths) {
  const DType dtype = input.dtype();
  const int64_t steps = input.dim(0);
  const int64_t width = layer.hidden_weight.dim(-1);
  const int64_t rows = width * (layer.cell == Cell::Plain ? 1 : layer.cell == Cell::Gru ? 3 : 4);
  expect_float(kName, "input", input);
  expect_type(kName, "input weight", layer.input_weight, {dtype, {rows, input.dim(2)}});
  expect_type(kName, "hidden weight", layer.hidden_weight, {dtype, {rows, width}});
  for (const Tensor& bias : {layer.input_bias, layer.hidden_bias}) expect_type(kName, "bias", bias, {dtype, {rows}});
  for (const Tensor& state : {hidden, cell}) expect_type(kName, "state", state, {dtype, {input.dim(1), width}});
  expect_type(kName, "peephole weight", layer.peepholes, {dtype, {3 * width}});
  expect_shape(kName, "list of lengths", lengths, {input.dim(1)});
  if (element_count({steps, input.dim(1), width}) == 0)
    return {zeros(dtype, {steps, input.dim(1), width}), hidden, cell};

  const Stepper stepper(layer, width);
  const Tensor bias = stepper.adds_late() ? layer.input_bias : layer.input_bias + layer.hidden_bias;
  const Tensor projected = matmul(kName, input, transpose(layer.input_weight, 0, 1)) + bias;
  const Shape grid{steps, input.dim(1), 1};
  const Tensor is_inside =
      lengths ? positions(DType::I64, grid, 0) < cast(unsqueeze(lengths, 1), DType::I64) : Tensor();
  std::vector<Tensor> outputs;
  for (int64_t turn = 0; turn < steps; ++turn) {
    const int64_t step = layer.reverse ? steps - 1 - turn : turn;
    const Recurred before{{}, hidden, cell};
    stepper.step(select(projected, 0, step), hidden, cell);
    if (lengths) hidden = where(select(is_inside, 0, step), hidden, before.hidden);
    if (lengths && cell) cell = where(select(is_inside, 0, step), cell, before.cell);
    outputs.push_back(unsqueeze(hidden, 0));
  }
  if (layer.reverse) std::ranges::reverse(outputs);
  const Tensor output = concatenate(outputs, 0);
  return {lengths ? where(is_inside, output, constant(output, 0)) : output, hidden, cell};
}

Tensor linear_attention(const LinearAttention& arguments, Tensor& state) {
  constexpr std::string_view kLinear = "linear attention";
  const auto& [query, key, value, decay, rate] = arguments;
  const int64_t steps = query.dim(1);
  expect_shape(kLinear, "key", key, {query.dim(0), steps, query.dim(2), query.dim(4)});
  expect_shape(kLinear, "value", value, {query.dim(0), steps, query.dim(2), value.dim(-1)});
  expect_shape(kLinear, "state", state, {query.dim(0), query.dim(2), query.dim(4), value.dim(-1)});
  const Tensor factors = decay ? expand(exp(decay), key.shape()) : Tensor();
  const Tensor rates = rate ? expand(rate, value.shape()) : Tensor();
  std::vector<Tensor> outputs{zeros(query.dtype(), {query.dim(0), 0, query.dim(2), query.dim(3), value.dim(-1)})};
  for (int64_t step = 0; step < steps; ++step) {
    const auto row = [&](const Tensor& x) { return unsqueeze(select(x, 1, step), 2); };
    const auto column = [&](const Tensor& x) { return unsqueeze(select(x, 1, step), 3); };
    if (decay) state = state * column(factors);
    const Tensor stored = rate ? row(rates) * (row(value) - matmul(kLinear, row(key), state)) : row(value);
    state = state + column(key) * stored;
    outputs.push_back(unsqueeze(matmul(kLinear, select(query, 1, step), state), 1));
  }
  return concatenate(outputs, 1);
}

}  // namespace tenun::ops
