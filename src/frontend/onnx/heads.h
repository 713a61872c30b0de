#pragma once

#include <array>

#include "ops/attention.h"

/// What the standard's operators for attention share with ONNX Runtime's.
namespace tenun::onnx {

/// [batch, steps, heads * depth] as [batch, steps, heads, depth], and back.
Tensor split_heads(const Tensor& x, int64_t heads);
Tensor join_heads(const Tensor& x);

/// Turns the first pairs of each head of [batch, steps, heads, depth]. The tables broadcast to [batch, steps, pairs].
Tensor rotate_pairs(const Tensor& x, const Tensor& cosines, const Tensor& sines, int64_t pairs, bool interleaved);

/// Attention in which the scores are values of their own, and are first kept within `cap` unless that is zero.
struct AttentionStages {
  /// The arguments have four dimensions, a scale, and at most a mask of floats.
  AttentionStages(std::string_view name, const ops::Attention& arguments, double cap);

  std::array<Tensor, 4> scores;  ///< Scaled, then capped, then masked, and then as weights.
  Tensor output;
};

}  // namespace tenun::onnx
