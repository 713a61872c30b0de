// Single steps of recurrent layers. They have no CPU kernels to fall back on.

#include "frontend/torch/call.h"
#include "ops/recurrent_cell.h"

namespace tenun::bridge {
namespace {

ops::Projections projections_of(const Call& call) {
  return {call.value(0), call.value(1), call.value(3), call.value(4)};
}

void lstm_cell(Call& call) {
  const auto [hidden, cell, workspace] = ops::lstm_cell(projections_of(call), call.value(2));
  for (const Tensor& result : {hidden, cell, workspace}) call.give(result);
}

void lstm_cell_backward(Call& call) {
  const auto [projections, cell] =
      ops::lstm_cell_backward({call.value(0), call.value(1)}, call.value(2), call.value(4));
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

const Operators kOperators = {
    {"_thnn_fused_lstm_cell", lstm_cell},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
    {"_thnn_fused_gru_cell", gru_cell},
    {"_thnn_fused_gru_cell_backward", gru_cell_backward},
};

}  // namespace
}  // namespace tenun::bridge
