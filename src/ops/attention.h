#pragma once

#include <optional>

#include "ops/random.h"
#include "record/tensor.h"

namespace tenun::ops {

/// The query is [..., queries, depth], the key [..., keys, depth] and the value [..., keys, width]. The dimensions
/// before these broadcast.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  /// Absent, or broadcasts to [..., queries, keys]: true where a query may see a key, or a float to add to the score.
  Tensor mask = {};
  /// Query `i` sees no key after key `i`.
  bool causal = false;
  /// The scores' factor, which is 1 / sqrt(depth) unless given.
  std::optional<double> scale = std::nullopt;
  /// Dimension -3 counts heads, and each head of the key and the value serves several neighbouring heads of the query.
  bool grouped = false;
  /// The probability with which a weight is dropped. If it is not 0, `draws` has a counter for each of the scores.
  double dropout = 0;
  RandomStream draws = {};
};

/// What the backward pass needs, not rounded to a half type. It computes the weights again, as they are far larger.
struct Attended {
  Tensor output;
  /// Each is [..., queries, 1]. A key's weight is `exp(score - shift) * scale`.
  Tensor shift;
  Tensor scale;
};

struct AttentionGradients {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;  ///< Absent unless the mask is a float.
};

/// Checks the arguments, and gives [..., queries, keys].
Shape score_shape(const Attention& arguments);
/// What dropout multiplies the weights by.
Tensor dropout_factors(const Attention& arguments);

/// `softmax(scale * query @ key^T + mask) @ value`. A query that sees no key gives zeros.
Attended attention(const Attention& arguments);
AttentionGradients attention_backward(const Tensor& gradient, const Attention& arguments, const Attended& forward);

}  // namespace tenun::ops
