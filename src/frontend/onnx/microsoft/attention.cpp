// ONNX Runtime's forms of attention. Queries, keys and values are brought into [batch, heads, steps, depth].

#include <cmath>

#include "frontend/onnx/heads.h"
#include "frontend/onnx/integer_products.h"
#include "frontend/onnx/operators.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"

namespace tenun::onnx {
namespace {

using namespace ops;

void refuse_flags(const Call& call, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view attribute : attributes) {
    if (call.flag(attribute)) Call::refuse(attribute, std::to_string(call.integer(attribute)));
  }
}

void refuse_inputs(Call& call, size_t first) {
  for (size_t input = first; input < call.values().size(); ++input) {
    if (call.has(input)) throw UsageError("its input {} is not supported", input);
  }
}

Tensor heads_first(const Tensor& x, int64_t heads) { return transpose(split_heads(x, heads), 1, 2); }

double scale_of(const Call& call, const Tensor& query) {
  const double stated = call.number("scale", 0);
  return stated != 0 ? stated : 1 / std::sqrt(static_cast<double>(query.dim(3)));
}

/// Adds to the scores that a query sees, and hides the others. The bias may be absent.
Tensor only_where(const Tensor& seen, const Tensor& bias, DType dtype) {
  return where(seen, bias ? bias : zeros(dtype, {}), prim::constant(Scalar::lowest(dtype)));
}

/// Whether a key is no padding, by the ends of the sequences, by their ends and then their starts, or by flags.
Tensor unpadded_keys(const Tensor& mask, Size batch, Size keys) {
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Tensor flags = mask > constant(mask, 0);
    return unsqueeze(mask.rank() == 2 ? unsqueeze(flags, 1) : flags, 1);
  }
  if (mask.rank() != 1 || (mask.dim(0) != batch && mask.dim(0) != 2 * batch))
    throw UsageError("a mask of {} is not supported", mask);
  const Tensor key = prim::iota(mask.dtype(), {keys});
  const auto bound = [&](Size first) { return reshape(slice(mask, 0, first, batch), {batch, 1, 1, 1}); };
  return mask.dim(0) == batch ? key < bound(0) : (key < bound(0)) & (key >= bound(batch));
}

/// The keys and the values include `past` earlier steps. Padding only lowers a score, by a finite amount.
Tensor attend_with_padding(const Call& call, const std::array<Tensor, 3>& parts, const Tensor& mask, Tensor bias,
                           Size past) {
  const auto& [query, key, value] = parts;
  if (mask) {
    const Tensor lowered = parameter(query, call.number("mask_filter_value", -10000));
    const Tensor of_padding = where(unpadded_keys(mask, query.dim(0), key.dim(2)), constant(query, 0), lowered);
    bias = bias ? bias + of_padding : of_padding;
  }
  const bool causal = call.flag("unidirectional") && query.dim(2) > 1;
  if (causal && key.dim(2) != past + query.dim(2))
    throw UsageError("'unidirectional' is not supported with other numbers of new keys than of queries");
  if (causal && past != 0) {
    const Shape grid{query.dim(2), key.dim(2)};
    const Tensor last = positions(DType::I64, grid, 0) + size_parameter(past);
    bias = only_where(positions(DType::I64, grid, 1) <= last, bias, query.dtype());
  }
  const Attention arguments{query, key, value, bias, causal && past == 0, scale_of(call, query)};
  return join_heads(transpose(attention(arguments).output, 1, 2));
}

/// Of the projections side by side. The past and the present hold the keys and then the values.
Values attend_projected(const Call& call, const Tensor& projected, const Tensor& mask, const Tensor& past,
                        const Tensor& bias) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
  const Integers sizes = call.integers("qkv_hidden_sizes", Integers(3, projected.dim(2) / 3));
  if (sizes.size() != 3) throw UsageError("its 'qkv_hidden_sizes' must be three numbers");
  if (past && (past.rank() != 5 || past.dim(0) != 2)) throw UsageError("{} is no past of keys and values", past);
  std::array<Tensor, 3> parts;
  for (int place = 0; const Tensor& part : split(projected, 2, sizes)) {
    parts[place] = heads_first(part, call.integer("num_heads"));
    if (past && place > 0) parts[place] = concatenate({select(past, 0, place - 1), parts[place]}, 2);
    ++place;
  }
  const Tensor y = attend_with_padding(call, parts, mask, bias, past ? past.dim(3) : Size(0));
  return {y, call.wants(1) ? stack({parts[1], parts[2]}, 0) : Tensor()};
}

Values project_and_attend(Call& call) {
  refuse_inputs(call, 6);
  const Tensor projected = matmul(call.name(), call.ranked(0, 3), call.ranked(1, 2));
  return attend_projected(call, call.has(2) ? projected + call[2] : projected, call.optional(3), call.optional(4),
                          call.optional(5));
}

Values project_codes_and_attend(Call& call) {
  const Tensor sums =
      integer_matmul(call.name(), call.ranked(0, 3), call.optional(6), call.ranked(1, 2), call.optional(7));
  const Tensor scale = call.scalar(3) * by_column(call[4], call[1]);
  Values results = attend_projected(call, cast(sums, DType::F32) * widen(scale) + call.widened(2), call.optional(5),
                                    call.has(8) ? call.widened(8) : Tensor(), {});
  for (Value& result : results) {
    if (result.tensor) result = result_as(result.tensor, call[2].dtype());
  }
  return results;
}

/// The query, the key and the value as [batch, steps, heads, depth], however they are packed.
std::array<Tensor, 3> unpacked(const Call& call, int64_t heads) {
  if (call[0].rank() == 5) return {select(call[0], 3, 0), select(call[0], 3, 1), select(call[0], 3, 2)};
  const Tensor query = split_heads(call.ranked(0, 3), heads);
  if (call[1].rank() == 5) return {query, select(call[1], 3, 0), select(call[1], 3, 1)};
  if (call[1].rank() == 4) return {query, transpose(call[1], 1, 2), transpose(call.ranked(2, 4), 1, 2)};
  return {query, split_heads(call.ranked(1, 3), heads), split_heads(call.ranked(2, 3), heads)};
}

Values attend_by_heads(Call& call) {
  refuse_inputs(call, 8);
  if (call.has(6) != call.has(7)) throw UsageError("it needs both a past key and a past value, or neither");
  std::array<Tensor, 3> parts = unpacked(call, call.integer("num_heads"));
  // Keys and values that come by heads are those of an earlier run, and have their bias already.
  const size_t biased = call.has(1) && call[1].rank() == 4 ? 1 : 3;
  Size first = 0;
  for (size_t place = 0; place < parts.size(); ++place) {
    Tensor& part = parts[place];
    const Size features = part.dim(2) * part.dim(3);
    if (call.has(3) && place < biased) {
      if (first + features > call.ranked(3, 1).dim(0)) throw UsageError("its bias {} is too short", call[3]);
      part = part + reshape(slice(call[3], 0, first, features), {part.dim(2), part.dim(3)});
    }
    first += features;
    part = transpose(part, 1, 2);
    if (call.has(6) && place > 0) part = concatenate({call.ranked(5 + place, 4), part}, 2);
  }
  const Size past = call.has(6) ? call[6].dim(2) : Size(0);
  return {attend_with_padding(call, parts, call.optional(4), call.optional(5), past), parts[1], parts[2]};
}

/// Turns [batch, steps, heads, depth] by the rows of the tables that are inputs `cosines` and the next.
Tensor rotate_by_tables(const Call& call, const Tensor& x, size_t cosines, const Tensor& steps, bool interleaved) {
  const Tensor cosine = take(call.name(), call.ranked(cosines, 2), 0, steps);
  const Tensor sine = take(call.name(), call.ranked(cosines + 1, 2), 0, steps);
  return rotate_pairs(x, cosine, sine, cosine.dim(2), interleaved);
}

Tensor rotate(Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  if (call.number("scale", 1) != 1) Call::refuse("scale", std::to_string(call.number("scale")));
  const Size turned = 2 * call.ranked(2, 2).dim(1);
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  if (stated != 0 && stated != turned) throw UsageError("its 'rotary_embedding_dim' does not fit {}", call[2]);
  const bool is_flat = call[0].rank() == 3;
  int64_t heads = call.integer("num_heads", 0);
  if (is_flat && heads == 0 && turned > 0) heads = call[0].dim(2) / turned;
  const Tensor x = is_flat ? split_heads(call[0], heads) : transpose(call.ranked(0, 4), 1, 2);
  // A single position is that of the first step.
  const Tensor steps =
      call[1].rank() < 2 ? call.scalar(1) + prim::iota(call[1].dtype(), {1, x.dim(1)}) : call.ranked(1, 2);
  const Tensor y = rotate_by_tables(call, x, 2, steps, call.flag("interleaved"));
  return is_flat ? join_heads(y) : transpose(y, 1, 2);
}

/// Attention over a cache in which each sequence has a length of its own.
class GroupedAttention {
 public:
  explicit GroupedAttention(const Call& call)
      : call_(call), batch_(call.ranked(0, 3).dim(0)), steps_(call[0].dim(1)), total_(call.read_integer(6)) {
    if (call.has(3) != call.has(4)) throw UsageError("it needs both a past key and a past value, or neither");
    if (call[5].elements() != batch_) throw UsageError("{} are not the lengths of {}", call[5], call[0]);
    if (total_ < steps_) throw UsageError("its total length {} is below that of {}", total_, call[0]);
    room_ = call.has(3) ? std::max(total_, call.ranked(3, 4).dim(2)) : total_;
    const Size longest = std::min(total_, steps_ + (call.has(3) ? call[3].dim(2) : Size(0)));
    lengths_ = reshape(cast(check_indices(call.name(), call[5], 0, longest), DType::I64), {batch_, 1, 1, 1}) + 1.0;
    // A first prompt may be padded at its end.
    past_ = maximum(lengths_ - size_parameter(steps_), constant(lengths_, 0));
  }

  Values run() const {
    auto [query, key, value] = heads();
    if (call_.flag("do_rotary")) {
      const Tensor steps = rotary_positions();
      for (Tensor* part : {&query, &key})
        *part = rotate_by_tables(call_, *part, 7, steps, call_.flag("rotary_interleaved"));
    }
    query = transpose(query, 1, 2);
    const Tensor keys = appended(call_.optional(3), key);
    const Tensor values = appended(call_.optional(4), value);
    // The rest of the room is hidden from every query.
    const Attention arguments{query,
                              slice(keys, 2, 0, total_),
                              slice(values, 2, 0, total_),
                              bias(query.dtype()),
                              false,
                              scale_of(call_, query),
                              true};
    return {join_heads(transpose(attend(arguments), 1, 2)), keys, values};
  }

 private:
  std::array<Tensor, 3> heads() const {
    const int64_t heads = call_.integer("num_heads");
    const int64_t groups = call_.integer("kv_num_heads");
    if (call_.has(1))
      return {split_heads(call_[0], heads), split_heads(call_.ranked(1, 3), groups),
              split_heads(call_.ranked(2, 3), groups)};
    if (std::max(heads, groups) > INT32_MAX || std::min(heads, groups) < 1)
      throw UsageError("it cannot have {} and {} heads", heads, groups);
    const std::vector<Tensor> parts = split(split_heads(call_[0], heads + 2 * groups), 2, {heads, groups, groups});
    return {parts[0], parts[1], parts[2]};
  }

  Tensor rotary_positions() const {
    if (call_.has(9) && steps_ != total_) return call_.ranked(9, 2);
    if (call_.has(9)) {
      // Of a first prompt's positions, only the very first counts.
      return slice(flatten(call_[9]), 0, 0, 1) + prim::iota(call_[9].dtype(), {1, steps_});
    }
    return reshape(past_, {batch_, 1}) + prim::iota(DType::I64, {steps_});
  }

  /// Each sequence's past, then its new steps, and then zeros.
  Tensor appended(const Tensor& cache, const Tensor& fresh) const {
    const Shape shape{batch_, fresh.dim(2), room_, fresh.dim(3)};
    const Tensor place = positions(DType::I64, shape, 2) - past_;
    Tensor added = prim::gather(transpose(fresh, 1, 2), place, 2);
    if (!cache) return added;
    expect_type(call_.name(), "past", cache, {fresh.dtype(), {batch_, shape[1], cache.dim(2), shape[3]}});
    return where(place < constant(place, 0), prim::pad(cache, shape, Integers(4), {cache.dtype(), 0}), added);
  }

  Tensor bias(DType dtype) const {
    const Shape grid{steps_, total_};
    const Tensor key = positions(DType::I64, grid, 1);
    const Tensor own = past_ + positions(DType::I64, grid, 0);
    Tensor seen = key < lengths_;
    if (call_.flag("causal", true)) seen = seen & (key <= own);
    if (const int64_t window = call_.integer("local_window_size", -1); window > 0)
      seen = seen & (own - key < size_parameter(window));
    return only_where(seen, call_.optional(10), dtype);
  }

  /// A sink is a score of no key, which only takes its share of the weights.
  Tensor attend(const Attention& arguments) const {
    const bool has_sink = call_.has(11) || call_.integer("smooth_softmax", 0) == 1;
    if (const double cap = call_.number("softcap", 0); cap > 0) {
      if (has_sink) throw UsageError("'softcap' is not supported beside a smooth softmax");
      return AttentionStages(call_.name(), arguments, cap).output;
    }
    const auto [output, shift, scale] = attention(arguments);
    if (!has_sink) return output;
    const Tensor sink = call_.has(11) ? along(call_[11], shift, 1) : constant(shift, 0);
    return output / (exp(sink - shift) * scale + 1.0);
  }

  const Call& call_;
  Size batch_;
  Size steps_;
  Size total_;  ///< The longest of the lengths.
  Size room_;   ///< Of the cache that results.
  /// By sequence, as I64 of [batch, 1, 1, 1]: its steps with the new ones, and without them.
  Tensor lengths_;
  Tensor past_;
};

Values attend_in_groups(Call& call) {
  refuse_inputs(call, 12);
  refuse_flags(call, {"qk_output", "sliding_window_cache"});
  for (const std::string_view attribute : {"k_quant_type", "v_quant_type"})
    call.choice<bool>(attribute, {{"NONE", false}});
  return GroupedAttention(call).run();
}

constexpr Operator kOperators[] = {
    {"Attention", 7,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional",
     project_and_attend},
    {"QAttention", 9, "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     project_codes_and_attend, Types::Plain},
    {"MultiHeadAttention", 10, "mask_filter_value num_heads scale unidirectional", attend_by_heads},
    {"GroupQueryAttention", 17,
     "causal do_rotary k_quant_type kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale "
     "sliding_window_cache smooth_softmax softcap v_quant_type",
     attend_in_groups},
    {"RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotate},
};

}  // namespace

Operators microsoft::attention_operators() { return kOperators; }

}  // namespace tenun::onnx
