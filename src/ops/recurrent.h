#pragma once

#include "record/tensor.h"

/// Recurrent layers. Gates lie side by side in PyTorch's order: input, forget, candidate and output for an LSTM; reset,
/// update and candidate for a GRU. Biases may be absent. What is kept for a backward pass is not rounded to a half
/// type.
namespace tenun::ops {

/// Both are [batch, width].
struct LstmState {
  Tensor hidden;
  Tensor cell;
};

struct LstmWeights {
  Tensor input;   ///< [4 * width, features]
  Tensor hidden;  ///< [4 * width, width]
  Tensor input_bias;
  Tensor hidden_bias;
};

/// What the backward pass needs, with a row for each step and sample.
struct LstmHistory {
  Tensor gates;   ///< After their activations.
  Tensor hidden;  ///< From the initial state on.
  Tensor cells;   ///< From the initial state on.
};

struct LstmResult {
  Tensor output;  ///< [steps, batch, width]
  LstmState last;
  LstmHistory history;
};

struct LstmGradients {
  Tensor input;
  LstmState initial;
  LstmWeights weights;
};

/// One layer in one direction over [steps, batch, features], unrolled. Only the products with the hidden state are
/// made step by step; all others are made once for the whole sequence.
LstmResult lstm(const Tensor& input, const LstmState& initial, const LstmWeights& weights);
LstmGradients lstm_backward(const Tensor& output_gradient, const LstmState& last_gradient, const Tensor& input,
                            const LstmWeights& weights, const LstmHistory& history);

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
CellGradients lstm_cell_backward(const LstmState& gradient, const Tensor& cell_before, const Tensor& cell_after,
                                 const Tensor& workspace);

CellResult gru_cell(const Projections& projections, const Tensor& hidden);
CellGradients gru_cell_backward(const Tensor& gradient, const Tensor& workspace);

}  // namespace tenun::ops
