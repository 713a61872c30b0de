#pragma once

#include <algorithm>
#include <span>

#include "graph/node.h"

/// The composites Attention and AttentionGradient. With `dropout` and `bias` as operands, they compute
///
///     score  = scale * query @ key^T + bias, or minus infinity where a causal mask hides the key
///     weight = exp(score - shift) * normalizer
///     output = (weight * dropout) @ value
///
/// The shift is a row's greatest score, and the normalizer makes its weights sum to 1. Both are 0 for a row that sees
/// no key. Results have the type in which arithmetic on the query is done.
namespace tenun::attention {

/// All have the same batch dimensions, of which the last counts heads. The key and the value may have fewer of those,
/// each for a group of neighbouring heads of the query.
enum Operand : uint8_t {
  kDefinition,
  kQuery,    ///< [..., queries, depth]
  kKey,      ///< [..., keys, depth]
  kValue,    ///< [..., keys, width]
  kScale,    ///< A scalar.
  kBias,     ///< [..., queries, keys], or a scalar.
  kDropout,  ///< Likewise.
  // Only the gradient has the rest.
  kOutputGradient,  ///< [..., queries, width]
  kShift,           ///< [..., queries, 1]
  kNormalizer,      ///< Likewise.
  kMeanGradient,    ///< Likewise: the sum along a row of the output times its gradient.
};

enum Result : uint8_t { kOutput, kShiftResult, kNormalizerResult };
enum GradientResult : uint8_t { kQueryGradient, kKeyGradient, kValueGradient };

inline bool is_gradient(const Node& node) {
  return node.get<Composite>().function == Composite::Function::AttentionGradient;
}

/// With the definition.
inline size_t operand_count(const Node& node) { return (is_gradient(node) ? kMeanGradient : kDropout) + 1; }

/// The one option: whether query `i` sees no key after key `i`.
inline bool is_causal(const Node& node) { return node.get<Composite>().options.at(0) != 0; }

inline bool is_attention(const Node& node) {
  if (node.op != Op::Composite) return false;
  const bool is_named = is_gradient(node) || node.get<Composite>().function == Composite::Function::Attention;
  return is_named && node.operands.size() >= operand_count(node);
}

/// Whether two composites differ at most in which result they are.
inline bool are_siblings(const Node& a, const Node& b) {
  const auto arguments = [](const Node& node) { return std::span(node.operands).subspan(kQuery); };
  return is_gradient(a) == is_gradient(b) && is_causal(a) == is_causal(b) &&
         std::ranges::equal(arguments(a), arguments(b));
}

/// Whether a pass has chosen to compute the node from its arguments. Its definition is then blank, and it has one more
/// operand: a Bool scalar that says whether the keys that a causal mask hides may be skipped.
inline bool is_fused(const Node& node) { return is_attention(node) && node.operands.size() > operand_count(node); }

}  // namespace tenun::attention
