#pragma once

#include "record/tensor.h"

namespace tenun::ops {

/// Attention whose keys and values are summed into a state [batch, heads, depth, width] as they arrive. No operand has
/// a half type.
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

/// The output is [batch, steps, heads, queries a head, width], and `state` moves on. `history`, if it is given, gets
/// the state after each step, as [batch, steps, heads, depth, width].
Tensor linear_attention(const LinearAttention& arguments, Tensor& state, Tensor* history);

}  // namespace tenun::ops
