#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/attention.h"
#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "record/graph_builder.h"
#include "record/uncut_scope.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";

void check(const Attention& arguments) {
  const auto& [query, key, value, mask, causal, scale, grouped, dropout, draws] = arguments;
  expect_float(kName, "query", query);
  expect_dtype(kName, "key", key, query.dtype());
  expect_dtype(kName, "value", value, query.dtype());
  if (mask && mask.dtype() != DType::Bool && mask.dtype() != DType::F32)
    expect_dtype(kName, "mask", mask, query.dtype());
  if (std::min({query.rank(), key.rank(), value.rank()}) < (grouped ? 3 : 2) || query.dim(-1) != key.dim(-1) ||
      key.dim(-2) != value.dim(-2)) {
    throw UsageError(
        "{}: the query {}, key {} and value {} must be [..., queries, depth], [..., keys, depth] and [..., keys, "
        "width]",
        kName, query, key, value);
  }
  const auto serves_query = [&](const Tensor& x) { return x.dim(-3) > 0 && arguments.query.dim(-3) % x.dim(-3) == 0; };
  if (grouped && !(serves_query(key) && serves_query(value))) {
    throw UsageError("{}: the heads of the key {} and the value {} must divide those of the query {}", kName, key,
                     value, query);
  }
}

Shape batch_of(const Tensor& x) { return {x.shape().begin(), x.shape().end() - 2}; }

Shape matrices(Shape batch, Size rows, Size columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// The batch dimensions of the key or the value, were its heads repeated for those of the query.
Shape served_batch(const Tensor& x, const Attention& arguments) {
  Shape batch = batch_of(x);
  if (arguments.grouped) batch.back() = arguments.query.dim(-3);
  return batch;
}

/// Repeats each head until there are `heads`.
Tensor repeat_heads(const Tensor& x, Size heads) {
  if (x.rank() < 3 || x.dim(-3) == heads) return x;
  Shape joined = x.shape();
  joined.end()[-3] = heads;
  Shape split = x.shape();
  split.insert(split.end() - 2, heads / x.dim(-3));
  return reshape(expand(unsqueeze(x, -3), split), std::move(joined));
}

/// The gradient of `repeat_heads` from `heads`.
Tensor sum_heads(const Tensor& gradient, Size heads) {
  if (gradient.rank() < 3 || gradient.dim(-3) == heads) return gradient;
  Shape split = gradient.shape();
  split.end()[-3] /= heads;
  split.insert(split.end() - 3, heads);
  return sum(reshape(gradient, std::move(split)), {-3}, false);
}

Size heads_of(const Tensor& x) { return x.rank() < 3 ? Size(1) : x.dim(-3); }
Tensor flip(const Tensor& x) { return transpose(x, -2, -1); }

/// Records the composites of graph/attention.h, and their definitions.
class Recording {
 public:
  explicit Recording(const Attention& arguments) : causal_(arguments.causal), scores_(score_shape(arguments)) {
    const Shape batch =
        broadcast_shape(kName, {scores_.begin(), scores_.end() - 2}, served_batch(arguments.value, arguments));
    const Tensor& query = arguments.query;
    query_ = expand(query, matrices(batch, query.dim(-2), query.dim(-1)));
    const Size key_heads = heads_of(arguments.key);
    const Size value_heads = heads_of(arguments.value);
    const Size heads = key_heads == value_heads ? key_heads : heads_of(query_);
    const auto with_batch = [&](const Tensor& x) {
      Shape shape = matrices(batch, x.dim(-2), x.dim(-1));
      if (!batch.empty()) shape.end()[-3] = heads;
      return expand(repeat_heads(x, heads), shape);
    };
    key_ = with_batch(arguments.key);
    value_ = with_batch(arguments.value);
    scores_ = matrices(batch, query.dim(-2), key_.dim(-2));

    const DType dtype = arithmetic_type(query.dtype());
    const auto number = [&](double x) { return Scalar::from_double(dtype, x); };
    hidden_ = prim::constant(Scalar::lowest(dtype));
    zero_ = prim::constant(number(0));
    one_ = prim::constant(number(1));
    scale_ = arguments.scale ? prim::parameter(number(*arguments.scale))
                             : prim::constant(number(1 / std::sqrt(std::max<int64_t>(query.dim(-1), 1))));
    uncut_.emplace();
    if (const Tensor& mask = arguments.mask) {
      const Tensor spread = expand(mask, scores_);
      bias_ = mask.dtype() == DType::Bool ? where(spread, zero_, hidden_) : cast(spread, dtype);
    }
    if (arguments.dropout != 0) dropout_ = expand(dropout_factors(arguments), scores_);
  }

  Attended forward() const {
    const Attended plain = define_forward();
    const auto result = [&](const Tensor& definition, int number) {
      return composite(Composite::Function::Attention, number, definition, {});
    };
    return {result(plain.output, attention::kOutput), result(plain.shift, attention::kShiftResult),
            result(plain.scale, attention::kNormalizerResult)};
  }

  /// The gradients are those of the composite's operands, and that of the mask is the bias's.
  AttentionGradients backward(const Tensor& gradient, const Attended& forward) const {
    const Tensor dy = widen(gradient);
    // Softmax's gradient subtracts the weighted mean of each row. That is a sum over the output too, which is smaller
    // and known before the row is.
    const Tensor mean = sum(dy * forward.output, {-1}, true);
    const Tensor weights = exp(scores() - forward.shift) * forward.scale;
    const Tensor of_scores = weights * (dropped(matmul(kName, dy, flip(for_each_head(value_)))) - mean);
    const Tensor factor = as_factor(of_scores);
    const Tensor of_query = matmul(kName, factor, for_each_head(key_)) * scale_;
    const Tensor of_key = matmul(kName, flip(factor), widen(query_)) * scale_;
    const Tensor of_value = matmul(kName, flip(as_factor(dropped(weights))), dy);
    const auto result = [&](const Tensor& definition, int number) {
      return composite(Composite::Function::AttentionGradient, number, definition,
                       {&gradient, &forward.shift, &forward.scale, &mean});
    };
    return {result(of_query, attention::kQueryGradient),
            result(sum_heads(of_key, heads_of(key_)), attention::kKeyGradient),
            result(sum_heads(of_value, heads_of(value_)), attention::kValueGradient), of_scores};
  }

 private:
  Attended define_forward() const {
    const Tensor all = scores();
    const Tensor greatest = reduce(Aggregate::Max, all, {-1}, true);
    const Tensor vacant = equal(greatest, hidden_);
    const Tensor shift = where(vacant, zero_, greatest);
    const Tensor powers = exp(all - shift);
    const Tensor scale = where(vacant, zero_, 1.0 / sum(powers, {-1}, true));
    return {matmul(kName, as_factor(dropped(powers)), for_each_head(value_)) * scale, shift, scale};
  }

  Tensor scores() const {
    Tensor result = matmul(kName, widen(query_), flip(for_each_head(key_))) * scale_;
    if (bias_) result = result + bias_;
    if (!causal_) return result;
    const DType index = result.dim(-2) <= INT32_MAX && result.dim(-1) <= INT32_MAX ? DType::I32 : DType::I64;
    return where(positions(index, scores_, -1) <= positions(index, scores_, -2), result, hidden_);
  }

  Tensor for_each_head(const Tensor& x) const { return repeat_heads(widen(x), heads_of(query_)); }
  Tensor dropped(const Tensor& weights) const { return dropout_ ? weights * dropout_ : weights; }
  /// A factor with the precision of the query. PyTorch's kernels round so too, and matrix units take nothing wider.
  Tensor as_factor(const Tensor& x) const { return widen(cast(x, query_.dtype())); }

  Tensor composite(Composite::Function function, int result, const Tensor& definition,
                   std::initializer_list<const Tensor*> more) const {
    std::vector<const Tensor*> operands = {
        &definition, &query_, &key_, &value_, &scale_, bias_ ? &bias_ : &zero_, dropout_ ? &dropout_ : &one_};
    operands.insert(operands.end(), more);
    const Composite attributes{function, result, {causal_ ? 1 : 0}};
    return GraphBuilder::record({Op::Composite, definition.type(), {}, attributes}, operands);
  }

  bool causal_;
  Shape scores_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  Tensor scale_;
  Tensor bias_;     ///< May be absent.
  Tensor dropout_;  ///< Likewise.
  Tensor hidden_;
  Tensor zero_;
  Tensor one_;
  std::optional<UncutScope> uncut_;  ///< Opens after the first nodes, at which a full graph is still cut.
};

/// The gradient of `x`, given that of its repeated and broadcast heads.
Tensor gradient_of(const Tensor& x, const Tensor& spread) {
  return cast(sum_to(sum_heads(spread, heads_of(x)), x.shape()), x.dtype());
}

/// Whether each head has a single query, and shares its keys and values with others.
bool decodes_grouped_heads(const Attention& arguments) {
  if (!arguments.grouped || arguments.causal || arguments.dropout != 0) return false;
  if (score_shape(arguments).end()[-2] != 1) return false;
  const Size groups = arguments.key.dim(-3);
  return groups == arguments.value.dim(-3) && groups < arguments.query.dim(-3);
}

}  // namespace

Shape score_shape(const Attention& arguments) {
  check(arguments);
  const Shape batch = broadcast_shape(kName, batch_of(arguments.query), served_batch(arguments.key, arguments));
  Shape shape = matrices(batch, arguments.query.dim(-2), arguments.key.dim(-2));
  if (arguments.mask && broadcast_shape(kName, arguments.mask.shape(), shape) != shape) {
    throw UsageError("{}: the mask {} does not broadcast to the scores' shape {}", kName, arguments.mask, shape);
  }
  return shape;
}

Tensor dropout_factors(const Attention& arguments) {
  const double kept_share = 1 - arguments.dropout;
  const Tensor kept = random_bools(arguments.draws, score_shape(arguments), kept_share);
  const Tensor ones = cast(kept, arithmetic_type(arguments.query.dtype()));
  return ones * parameter(ones, kept_share == 0 ? 0 : 1 / kept_share);
}

Attended attention(const Attention& arguments) {
  if (!decodes_grouped_heads(arguments)) return Recording(arguments).forward();
  // The heads of a group become the queries of one head, so that its keys and values are read once.
  const Size groups = arguments.key.dim(-3);
  const Size heads = arguments.query.dim(-3);
  const auto regrouped = [](const Tensor& x, Size new_heads, Size rows) {
    Shape batch = batch_of(x);
    batch.back() = new_heads;
    return reshape(x, matrices(std::move(batch), rows, x.dim(-1)));
  };
  Attention by_group = arguments;
  by_group.query = regrouped(arguments.query, groups, heads / groups);
  if (arguments.mask && heads_of(arguments.mask) > 1) by_group.mask = regrouped(arguments.mask, groups, heads / groups);
  const auto [output, shift, scale] = Recording(by_group).forward();
  return {regrouped(output, heads, 1), regrouped(shift, heads, 1), regrouped(scale, heads, 1)};
}

AttentionGradients attention_backward(const Tensor& gradient, const Attention& arguments, const Attended& forward) {
  expect_type(kName, "gradient", gradient, {arguments.query.dtype(), forward.output.shape()});
  const Recording recording(arguments);
  const AttentionGradients spread = recording.backward(gradient, forward);
  const bool adds_mask = arguments.mask && is_float(arguments.mask.dtype());
  return {gradient_of(arguments.query, spread.query), gradient_of(arguments.key, spread.key),
          gradient_of(arguments.value, spread.value), adds_mask ? gradient_of(arguments.mask, spread.mask) : Tensor()};
}

}  // namespace tenun::ops
