#include "ops/attention.h"

#include <cmath>

#include "frontend/onnx/heads.h"
#include "frontend/onnx/operators.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/linear_attention.h"
#include "ops/quantization.h"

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
  const Tensor keys = prim::iota(DType::I64, {scores[3]});
  const Tensor valid_keys = call.has(6) ? reshape(call[6], {scores[0], 1, 1, 1}) : Tensor();
  if (valid_keys) show_only(keys < valid_keys);

  // How far each key lies after each query. The queries follow the past keys, or end with the valid ones.
  const auto distances = [&] {
    const Tensor start = valid_keys && !call.has(4) ? valid_keys - size_parameter(scores[2])
                                                    : size_parameter(call.has(4) ? call[4].dim(2) : Size(0));
    return keys - (prim::iota(DType::I64, {scores[2], 1}) + start);
  };
  const auto reach = [&](std::string_view attribute) {
    const int64_t size = call.integer(attribute, -1);
    if (size < -1) throw UsageError("its '{}' cannot be {}", attribute, size);
    return size < 0 ? Tensor() : size_parameter(size);
  };
  if (causal) show_only(distances() <= zeros(DType::I64, {}));
  if (const Tensor left = reach("left_window_size")) show_only(distances() >= -left);
  if (const Tensor right = reach("right_window_size")) show_only(distances() <= right);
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
  const bool has_cache = call.has(4) || call.has(6);
  const bool masks_itself = causal && !shows_scores && !has_cache;
  const Tensor bias = score_bias(call, shape, dtype, causal && !masks_itself);
  const auto finished = [&](const Tensor& y) {
    return cast(call[0].rank() == 3 ? join_heads(transpose(y, 1, 2)) : y, call[0].dtype());
  };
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
  const int64_t key_heads = call.integer("kv_num_heads");
  const int64_t query_heads = call.integer("q_num_heads");
  const int64_t value_heads = call.integer("v_num_heads", 0);
  Tensor key = input(1, key_heads);
  Tensor flat = input(0, query_heads);
  if (value_heads != 0) {
    if (value_heads < 0 || value_heads % key_heads != 0 || query_heads != key_heads) {
      throw UsageError("{} heads of values do not fit {} of queries and {} of keys", value_heads, query_heads,
                       key_heads);
    }
    key = repeat_blocks(key, 2, value_heads / key_heads, value_heads);
    flat = repeat_blocks(flat, 2, value_heads / key_heads, value_heads);
  }
  const int64_t heads = value_heads != 0 ? value_heads : key_heads;
  const Tensor value = input(2, heads);
  const Tensor query = reshape(flat, {flat.dim(0), flat.dim(1), heads, flat.dim(2) / heads, flat.dim(3)});
  Tensor state = call.has(3) ? call.widened(3) : zeros(key.dtype(), {key.dim(0), heads, key.dim(3), value.dim(3)});
  const Tensor decay = decays ? input(4, heads) : Tensor();
  const Tensor rate = corrects ? unsqueeze(sequence(5), 3) : Tensor();
  Tensor history;
  const Tensor y = linear_attention({query, key, value, decay, rate}, state, call.wants(2) ? &history : nullptr);
  const double stated = call.number("scale", 0);
  const double scale = stated != 0 ? stated : 1 / std::sqrt(static_cast<double>(key.dim(3)));
  const DType state_type = call[call.has(3) ? 3 : 0].dtype();
  return {result_as(join_heads(y * parameter(y, scale)), call[0].dtype()), result_as(state, state_type),
          history ? result_as(history, state_type) : Value()};
}

constexpr Operator kOperators[] = {
    {"Attention", 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
     "softmax_precision",
     attend},
    {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotate},
    // The chunk size is a hint on speed.
    {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", attend_linearly,
     Types::Plain},
};

}  // namespace

Operators attention_operators() { return kOperators; }

}  // namespace tenun::onnx
