#pragma once

#include <functional>
#include <vector>

#include "record/tensor.h"

/// Recurrent layers with every variation that trained models have, unrolled and without gradients. No operand has a
/// half type.
namespace tenun::ops {

using Activation = std::function<Tensor(const Tensor&)>;

/// One layer in one direction. Its gates lie side by side: update, reset and candidate for a GRU; input, output, forget
/// and candidate for an LSTM.
struct RecurrentLayer {
  enum class Cell : uint8_t { Plain, Gru, Lstm };

  Cell cell = Cell::Plain;
  Tensor input_weight;   ///< [gates * width, features]
  Tensor hidden_weight;  ///< [gates * width, width]
  Tensor input_bias;     ///< [gates * width]
  Tensor hidden_bias;
  /// An LSTM's weights from its cell to its first three gates, or absent.
  Tensor peepholes = {};
  /// For the gates, the candidate and an LSTM's cell: one, two or three.
  std::vector<Activation> activations = {};
  /// Bounds the arguments of the gates and the candidate, or is absent.
  Tensor clip = {};
  bool reverse = false;
  /// A GRU's reset gate scales the product with the hidden state, and not the state.
  bool resets_product = false;
  /// An LSTM forgets as much as it takes in.
  bool couples_gates = false;
};

struct Recurred {
  Tensor output;  ///< [steps, batch, width]
  Tensor hidden;
  Tensor cell;
};

/// The input is [steps, batch, features] and the states [batch, width]. `lengths` may be absent; past its length, a
/// sample keeps its state and gives zeros.
Recurred recur(const RecurrentLayer& layer, const Tensor& input, Tensor hidden, Tensor cell, const Tensor& lengths);

/// Attention whose keys and values are summed into a state [batch, heads, depth, width] as they arrive.
struct LinearAttention {
  Tensor query;  ///< [batch, steps, heads, queries a head, depth]
  Tensor key;    ///< [batch, steps, heads, depth]
  Tensor value;  ///< [batch, steps, heads, width]
  /// The logarithm of the state's factor at each step, which broadcasts to the key, or absent.
  Tensor decay;
  /// How much of the difference between a value and what the state recalls for its key is stored. It broadcasts to the
  /// value. If it is absent, the whole value is.
  Tensor rate;
};

/// The output is [batch, steps, heads, queries a head, width], and `state` moves on.
Tensor linear_attention(const LinearAttention& arguments, Tensor& state);

}  // namespace tenun::ops
