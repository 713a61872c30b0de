#pragma once

#include <array>
#include <functional>
#include <vector>

#include "record/tensor.h"

/// One step of each kind of recurrent cell, and its gradient. No operand has a half type.
namespace tenun::ops {

using Activation = std::function<Tensor(const Tensor&)>;

/// Gates lie side by side. By default their order is PyTorch's: reset, update and candidate for a GRU; input, forget,
/// candidate and output for an LSTM.
struct RecurrentCell {
  enum class Kind : uint8_t { Tanh, Relu, Gru, Lstm };

  Kind kind = Kind::Tanh;
  /// Where each of those gates lies. A GRU's candidate is its last.
  std::array<int, 4> places = {0, 1, 2, 3};
  /// Whether a step keeps what its gradient needs.
  bool is_trained = false;

  // The variations below have no gradients.

  /// In place of the usual ones for the gates, the candidate and an LSTM's cell: none, or all that the kind has.
  std::vector<Activation> activations = {};
  /// Bounds the arguments of the gates and the candidate, or is absent.
  Tensor clip = {};
  /// An LSTM's weights from its cell to its input, output and forget gates, or absent.
  Tensor peepholes = {};
  /// A GRU's reset gate scales the hidden state, and not the product with it.
  bool resets_state = false;
  /// An LSTM forgets as much as it takes in.
  bool couples_gates = false;

  int gates() const { return kind == Kind::Lstm ? 4 : kind == Kind::Gru ? 3 : 1; }
};

/// Both are [batch, width].
struct RecurrentState {
  Tensor hidden;
  Tensor cell = {};  ///< Only an LSTM has one.
};

struct RecurrentStep {
  RecurrentState next;
  std::vector<Tensor> kept;  ///< What the gradient needs beside the state before, if the cell is trained.
};

/// What a hidden state adds to `count` gates from `first` on: [batch, count * width].
using Recall = std::function<Tensor(const Tensor& hidden, int first, int count)>;

/// `fresh` is what the input adds to all gates.
RecurrentStep recurrent_step(const RecurrentCell& cell, const Tensor& fresh, const Recall& recall,
                             const RecurrentState& before);

struct StepGradients {
  Tensor fresh;
  Tensor recalled;
  /// Without what reaches the hidden state through `recalled`. Only a GRU's has any more.
  RecurrentState before;
};

/// For a cell with its gates in the default order.
StepGradients recurrent_step_backward(RecurrentCell::Kind kind, const RecurrentState& gradient,
                                      const RecurrentState& before, const std::vector<Tensor>& kept);

}  // namespace tenun::ops
