// The LSTM as a whole layer, and the cells of the other recurrent layers.

#include "ops/recurrent.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/whole_layers.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

/// One layer in one direction. Gives the output, and the last hidden and cell states.
struct LstmFunction : torch::autograd::Function<LstmFunction> {
  static constexpr int kArguments = 7;

  static ops::LstmWeights weights_of(const Tensors& arguments) {
    return {read(arguments[3]), read(arguments[4]), read(arguments[5]), read(arguments[6])};
  }

  static Tensors forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& hidden,
                         const at::Tensor& cell, const at::Tensor& input_weight, const at::Tensor& hidden_weight,
                         const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
    const OperatorScope scope("lstm");
    Tensors saved{input,
                  hidden,
                  cell,
                  input_weight,
                  hidden_weight,
                  input_bias.value_or(at::Tensor()),
                  hidden_bias.value_or(at::Tensor())};
    const auto [output, last, history] = ops::lstm(read(input), {read(hidden), read(cell)}, weights_of(saved));
    std::ranges::move(wrap_all({history.gates, history.hidden, history.cells}), std::back_inserter(saved));
    context->save_for_backward(std::move(saved));
    return wrap_all({output, last.hidden, last.cell});
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    if (needs_pieces(gradients)) return differentiate(pieces, {saved.begin(), saved.begin() + kArguments}, gradients);
    const OperatorScope scope("lstm_backward");
    const ops::LstmHistory history{read(saved[kArguments]), read(saved[kArguments + 1]), read(saved[kArguments + 2])};
    const auto [input, state, weights] = ops::lstm_backward(
        read(gradients[0]), {read(gradients[1]), read(gradients[2])}, read(saved[0]), weights_of(saved), history);
    return wrap_all(
        {input, state.hidden, state.cell, weights.input, weights.hidden, weights.input_bias, weights.hidden_bias});
  }

  static Tensors pieces(const Tensors& x) {
    const bool biased = x[5].defined();
    const auto [output, hidden, cell] = at::native::lstm(
        x[0], {x[1].unsqueeze(0), x[2].unsqueeze(0)}, at::TensorList(x).slice(3, biased ? 4 : 2), biased,
        /*num_layers=*/1, /*dropout=*/0, /*train=*/false, /*bidirectional=*/false, /*batch_first=*/false);
    return {output, hidden.squeeze(0), cell.squeeze(0)};
  }
};

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm(const at::Tensor& input, at::TensorList state,
                                                    at::TensorList parameters, bool biased, int64_t layers,
                                                    double dropout, bool training, bool bidirectional,
                                                    bool batch_first) {
  const int64_t directions = bidirectional ? 2 : 1;
  const int64_t per_pass = biased ? 4 : 2;  // A projection adds one.
  const auto has_all_passes = [&](const at::Tensor& x) { return x.dim() == 3 && x.size(0) == layers * directions; };
  Tensors all{input};
  all.insert(all.end(), state.begin(), state.end());
  all.insert(all.end(), parameters.begin(), parameters.end());
  if (!are_ordinary_floats(all) || layers < 1 || std::ssize(parameters) != layers * directions * per_pass ||
      state.size() != 2 || !std::ranges::all_of(state, has_all_passes)) {
    return at::native::lstm(input, state, parameters, biased, layers, dropout, training, bidirectional, batch_first);
  }

  at::Tensor sequence = batch_first ? input.transpose(0, 1) : input;
  Tensors hidden, cells;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) sequence = at::dropout(sequence, dropout, training);
    Tensors outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t pass = layer * directions + direction;
      const at::TensorList own = parameters.slice(pass * per_pass, per_pass);
      const auto bias = [&](int position) { return biased ? OptionalTensor(own[position]) : std::nullopt; };
      const auto directed = [&](const at::Tensor& x) { return direction == 0 ? x : x.flip(0); };
      const Tensors results =
          LstmFunction::apply(directed(sequence), state[0][pass], state[1][pass], own[0], own[1], bias(2), bias(3));
      outputs.push_back(directed(results[0]));
      hidden.push_back(results[1]);
      cells.push_back(results[2]);
    }
    sequence = bidirectional ? at::cat(outputs, 2) : outputs[0];
  }
  return {batch_first ? sequence.transpose(0, 1) : sequence, at::stack(hidden), at::stack(cells)};
}

void register_layer(torch::Library& library) { library.impl("lstm.input", TORCH_FN(lstm)); }

// Inference mode skips the first key.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_layer(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { register_layer(library); }

ops::Projections projections_of(const Call& call) {
  return {call.value(0), call.value(1), call.value(3), call.value(4)};
}

void lstm_cell(Call& call) {
  const auto [hidden, cell, workspace] = ops::lstm_cell(projections_of(call), call.value(2));
  for (const Tensor& result : {hidden, cell, workspace}) call.give(result);
}

void lstm_cell_backward(Call& call) {
  const auto [projections, cell] =
      ops::lstm_cell_backward({call.value(0), call.value(1)}, call.value(2), call.value(3), call.value(4));
  for (const Tensor& result : {projections.input, cell}) call.give(result);
  call.give(call.flag(5) ? projections.input_bias : Tensor());
}

void gru_cell(Call& call) {
  const ops::CellResult result = ops::gru_cell(projections_of(call), call.value(2));
  call.give(result.hidden);
  call.give(result.workspace);
}

void gru_cell_backward(Call& call) {
  const auto [projections, hidden] = ops::gru_cell_backward(call.value(0), call.value(1));
  for (const Tensor& result : {projections.input, projections.hidden, hidden}) call.give(result);
  for (const Tensor& bias : {projections.input_bias, projections.hidden_bias})
    call.give(call.flag(2) ? bias : Tensor());
}

// The pieces of all other recurrent layers. They have no CPU kernels to fall back on.
const Operators kOperators = {
    {"_thnn_fused_lstm_cell", lstm_cell},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
    {"_thnn_fused_gru_cell", gru_cell},
    {"_thnn_fused_gru_cell_backward", gru_cell_backward},
};

}  // namespace
}  // namespace tenun::bridge
