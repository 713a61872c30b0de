#include "ops/attention.h"

#include <cmath>

#include "frontend/onnx/heads.h"
#include "frontend/onnx/operators.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/linear_attention.h"

namespace tenun::onnx {
namespace {

using namespace ops;

/// An input as [batch, heads, steps, depth], after the past steps if it has any.
Tensor by_heads(const Call& call, size_t input, std::string_view heads, const Tensor& past = {}) {
  const Tensor x = call[0].rank() == 3 ? transpose(split_heads(call.ranked(input, 3), call.integer(heads)), 1, 2)
                                       : call.ranked(input, 4);
  return past ? concatenate({past, x}, 2) : x;
}

/// What is added to the scores, or nothing.
Tensor score_bias(const Call& call, const Shape& scores, DType dtype, bool causal) {
  const Scalar hidden = Scalar::lowest(dtype);
  Tensor bias;
  const auto show_only = [&](const Tensor& seen) {
    bias = where(seen, bias ? bias : zeros(dtype, {}), prim::constant(hidden));
  };
  if (call.has(3)) {
    const Tensor mask = at_least_a_vector(call[3]);
    if (mask.dtype() == DType::Bool) {
      show_only(mask);
    } else {
      bias = cast(mask, dtype);
    }
    Shape shape = mask.shape();
    shape.back() = std::max(shape.back(), scores[3]);
    if (mask.dim(-1) > 1 || call.opset() > 23) bias = prim::pad(bias, shape, Integers(shape.size()), hidden);
  }
  const Shape grid{scores[2], scores[3]};
  if (causal) {
    const Tensor last = positions(DType::I64, grid, 0) + size_parameter(call.has(4) ? call[4].dim(2) : Size(0));
    show_only(positions(DType::I64, grid, 1) <= last);
  }
  if (call.has(6)) show_only(prim::iota(DType::I64, {scores[3]}) < reshape(call[6], {scores[0], 1, 1, 1}));
  return bias;
}

Values attend(Call& call) {
  if (call.has(4) != call.has(5)) throw UsageError("it needs both a past key and a past value, or neither");
  const Tensor key = by_heads(call, 1, "kv_num_heads", call.optional(4));
  const Tensor value = by_heads(call, 2, "kv_num_heads", call.optional(5));
  const DType dtype = call.dtype("softmax_precision", DType::F32) == DType::F64 ? DType::F64 : call[0].dtype();
  const Tensor query = cast(by_heads(call, 0, "q_num_heads"), dtype);
  const Shape shape{query.dim(0), query.dim(1), query.dim(2), key.dim(2)};
  const double scale = call.number("scale", 1 / std::sqrt(static_cast<double>(query.dim(3))));
  const double cap = call.number("softcap", 0);
  const bool shows_scores = cap > 0 || call.wants(3);
  const bool causal = call.flag("is_causal");
  const Tensor bias = score_bias(call, shape, dtype, causal && (shows_scores || call.has(4)));
  const auto finished = [&](const Tensor& y) {
    return cast(call[0].rank() == 3 ? join_heads(transpose(y, 1, 2)) : y, call[0].dtype());
  };
  const bool masks_itself = causal && !shows_scores && !call.has(4);
  const Attention arguments{query, cast(key, dtype), cast(value, dtype), bias, masks_itself, scale, true};
  if (!shows_scores) return {finished(attention(arguments).output), key, value};
  const AttentionStages stages(call.name(), arguments, cap);
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) Call::refuse("qk_matmul_output_mode", std::to_string(shown));
  return {finished(stages.output), key, value, cast(stages.scores[shown], call[0].dtype())};
}

Tensor rotate(Call& call) {
  const bool is_flat = call[0].rank() == 3;
  const Tensor x = is_flat ? split_heads(call[0], call.integer("num_heads")) : transpose(call.ranked(0, 4), 1, 2);
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t input) {
    return call.has(3) ? take(call.name(), call.ranked(input, 2), 0, call.ranked(3, 2)) : call.ranked(input, 3);
  };
  const Tensor cosines = table(1);
  const Tensor y =
      rotate_pairs(x, cosines, table(2), (stated == 0 ? x.dim(3) : Size(stated)) / 2, call.flag("interleaved"));
  return is_flat ? join_heads(y) : transpose(y, 1, 2);
}

Values attend_linearly(Call& call) {
  using Rule = std::pair<bool, bool>;
  const auto [decays, corrects] = call.choice<Rule>(
      "update_rule",
      {{"gated_delta", {true, true}}, {"linear", {false, false}}, {"gated", {true, false}}, {"delta", {false, true}}});
  if (decays != call.has(4) || corrects != call.has(5)) throw UsageError("its inputs do not fit its 'update_rule'");
  const auto sequence = [&](size_t place) {
    std::ignore = call.ranked(place, 3);
    return call.widened(place);
  };
  const auto input = [&](size_t place, int64_t heads) { return split_heads(sequence(place), heads); };
  const int64_t heads = call.integer("kv_num_heads");
  const Tensor key = input(1, heads);
  const Tensor value = input(2, heads);
  const Tensor flat = input(0, call.integer("q_num_heads"));
  const Tensor query = reshape(flat, {flat.dim(0), flat.dim(1), heads, flat.dim(2) / heads, flat.dim(3)});
  Tensor state = call.has(3) ? call.widened(3) : zeros(key.dtype(), {key.dim(0), heads, key.dim(3), value.dim(3)});
  const Tensor y = linear_attention(
      {query, key, value, decays ? input(4, heads) : Tensor(), corrects ? unsqueeze(sequence(5), 3) : Tensor()}, state);
  const double stated = call.number("scale", 0);
  const double scale = stated != 0 ? stated : 1 / std::sqrt(static_cast<double>(key.dim(3)));
  return {result_as(join_heads(y * parameter(y, scale)), call[0].dtype()),
          result_as(state, call[call.has(3) ? 3 : 0].dtype())};
}

constexpr Operator kOperators[] = {
    {"Attention", 7, "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
     attend},
    {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotate},
    // The chunk size is a hint on speed.
    {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule", attend_linearly, Types::Plain},
};

}  // namespace

Operators attention_operators() { return kOperators; }

}  // namespace tenun::onnx
