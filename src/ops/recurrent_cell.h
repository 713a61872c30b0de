#pragma once

#include "ops/recurrent_step.h"

/// A single step of an LSTM or a GRU, after the products with its weights. Gates have their default order, and biases
/// may be absent. The workspace is for the backward pass, and is not rounded to a half type.
namespace tenun::ops {

/// What a cell is given for one step: the products of its weights with the input and the hidden state, each
/// [batch, gates * width], and their biases.
struct Projections {
  Tensor input;
  Tensor hidden;
  Tensor input_bias;
  Tensor hidden_bias;
};

struct CellResult {
  Tensor hidden;
  Tensor cell;  ///< Absent for a GRU.
  Tensor workspace;
};

struct CellGradients {
  Projections projections;
  Tensor state;  ///< For the state that the cell was given.
};

CellResult lstm_cell(const Projections& projections, const Tensor& cell);
/// Either part of `gradient` may be absent.
CellGradients lstm_cell_backward(const RecurrentState& gradient, const Tensor& cell_before, const Tensor& workspace);

CellResult gru_cell(const Projections& projections, const Tensor& hidden);
CellGradients gru_cell_backward(const Tensor& gradient, const Tensor& workspace);

}  // namespace tenun::ops
