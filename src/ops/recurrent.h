#pragma once

#include "ops/recurrent_step.h"

/// Recurrent layers. What is kept for a backward pass is not rounded to a half type.
namespace tenun::ops {

struct RecurrentWeights {
  Tensor input;        ///< [gates * width, features]
  Tensor hidden;       ///< [gates * width, width]
  Tensor input_bias;   ///< [gates * width], or absent.
  Tensor hidden_bias;  ///< Likewise.
};

/// One layer in one direction.
struct RecurrentLayer {
  RecurrentCell cell;
  RecurrentWeights weights;
  bool reverse = false;
  /// One for each sample, or absent. Past its length, a sample keeps its state and gives zeros.
  Tensor lengths = {};
};

struct RecurrentResult {
  Tensor output;  ///< [steps, batch, width]
  RecurrentState last;
  std::vector<Tensor> history;  ///< For the backward pass, if the cell is trained.
};

struct RecurrentGradients {
  Tensor input;
  RecurrentState initial;
  RecurrentWeights weights;
};

/// The input is [steps, batch, features]. Only the products with the hidden state are made in the loop over the steps;
/// all others are made once for the whole sequence.
RecurrentResult recur(const RecurrentLayer& layer, const Tensor& input, const RecurrentState& initial);
/// For at least one step of a trained cell that has no variations, and its gates in the default order.
RecurrentGradients recur_backward(const RecurrentLayer& layer, const Tensor& input, const RecurrentState& initial,
                                  const std::vector<Tensor>& history, const Tensor& output_gradient,
                                  const RecurrentState& last_gradient);

}  // namespace tenun::ops
