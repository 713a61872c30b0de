#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";

void check(const Attention& arguments) {
  const auto& [query, key, value, mask, causal, scale, grouped] = arguments;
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

/// The key or the value, wide and with a head for each head of the query.
Tensor repeat_heads(const Tensor& x, const Attention& arguments) {
  if (!arguments.grouped) return widen(x);
  Shape joined = x.shape();
  joined.end()[-3] = arguments.query.dim(-3);
  Shape split = x.shape();
  split.insert(split.end() - 2, arguments.query.dim(-3) / x.dim(-3));
  return reshape(expand(unsqueeze(widen(x), -3), split), std::move(joined));
}

/// The gradient of `x`, given that of its repeated and broadcast heads.
Tensor gather_heads(const Tensor& gradient, const Tensor& x, bool grouped) {
  if (!grouped) return cast(sum_to(gradient, x.shape()), x.dtype());
  Shape split = gradient.shape();
  split.end()[-3] /= x.dim(-3);
  split.insert(split.end() - 3, x.dim(-3));
  return gather_heads(sum(reshape(gradient, std::move(split)), {-3}, false), x, false);
}

Tensor scaled(const Tensor& x, const Attention& arguments) {
  if (arguments.scale) return x * parameter(x, *arguments.scale);
  return x * (1 / std::sqrt(static_cast<double>(std::max<int64_t>(arguments.query.dim(-1), 1))));
}

Tensor masked(Tensor scores, const Attention& arguments) {
  const Tensor hidden = prim::constant(Scalar::lowest(scores.dtype()));
  if (const Tensor& mask = arguments.mask) {
    if (broadcast_shape(kName, mask.shape(), scores.shape()) != scores.shape()) {
      throw UsageError("{}: the mask {} does not broadcast to the scores' shape {}", kName, mask, scores.shape());
    }
    const bool selects = mask.dtype() == DType::Bool;
    scores = scores + (selects ? where(mask, constant(scores, 0), hidden) : cast(mask, scores.dtype()));
  }
  if (!arguments.causal) return scores;
  const DType index = std::max(scores.dim(-2), scores.dim(-1)) <= INT32_MAX ? DType::I32 : DType::I64;
  return where(positions(index, scores.shape(), -1) <= positions(index, scores.shape(), -2), scores, hidden);
}

Tensor flip(const Tensor& matrices) { return transpose(matrices, -2, -1); }

Tensor scores_of(const Attention& arguments) {
  const Tensor products = matmul(kName, widen(arguments.query), flip(repeat_heads(arguments.key, arguments)));
  return masked(scaled(products, arguments), arguments);
}

/// A factor with the precision of the query. PyTorch's kernels round so too, and matrix units take nothing wider.
Tensor as_factor(const Tensor& x, const Attention& arguments) { return widen(cast(x, arguments.query.dtype())); }

}  // namespace

Attended attention(const Attention& arguments) {
  check(arguments);
  const Tensor scores = scores_of(arguments);
  const Tensor greatest = reduce(Aggregate::Max, scores, {-1}, true);
  const Tensor vacant = equal(greatest, prim::constant(Scalar::lowest(scores.dtype())));
  const Tensor zero = constant(scores, 0);
  const Tensor shift = where(vacant, zero, greatest);
  const Tensor powers = exp(scores - shift);
  const Tensor scale = where(vacant, zero, 1.0 / sum(powers, {-1}, true));
  return {matmul(kName, as_factor(powers, arguments), repeat_heads(arguments.value, arguments)) * scale, shift, scale};
}

AttentionGradients attention_backward(const Tensor& gradient, const Attention& arguments, const Attended& forward) {
  const auto& [query, key, value, mask, causal, scale, grouped] = arguments;
  expect_type(kName, "gradient", gradient, {query.dtype(), forward.output.shape()});
  const Tensor dy = widen(gradient);
  // Softmax's gradient subtracts the weighted mean of each row. That is a sum over the output too, which is smaller
  // and known before the row is.
  const Tensor level = sum(dy * forward.output, {-1}, true);
  const Tensor weights = exp(scores_of(arguments) - forward.shift) * forward.scale;
  const Tensor scores = weights * (matmul(kName, dy, flip(repeat_heads(value, arguments))) - level);
  const Tensor factor = as_factor(scores, arguments);
  return {
      .query = gather_heads(scaled(matmul(kName, factor, repeat_heads(key, arguments)), arguments), query, false),
      .key = gather_heads(scaled(matmul(kName, flip(factor), widen(query)), arguments), key, grouped),
      .value = gather_heads(matmul(kName, flip(as_factor(weights, arguments)), dy), value, grouped),
      .mask = mask && is_float(mask.dtype()) ? gather_heads(scores, mask, false) : Tensor(),
  };
}

}  // namespace tenun::ops
