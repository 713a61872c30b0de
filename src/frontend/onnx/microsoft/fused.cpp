// What ONNX Runtime's optimisers make of several standard operators, but for attention.

#include "frontend/onnx/activations.h"
#include "frontend/onnx/operators.h"
#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/statistics.h"

namespace tenun::onnx {
namespace {

using namespace ops;

double epsilon_of(const Call& call) { return call.number("epsilon", 1e-12F); }

Tensor plus(const Tensor& x, const Tensor& bias) { return bias ? x + bias : x; }

Tensor scaled_product(Call& call) {
  const auto operand = [&](size_t input, std::string_view rows_first, std::string_view transposed) {
    Tensor x = call[input];
    if (x.rank() < 2) return x;
    if (call.flag(rows_first)) {
      std::vector<int> order = row_major(x.rank());
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      x = permute(x, order);
    }
    return call.flag(transposed) ? transpose(x, -2, -1) : x;
  };
  const Tensor a = operand(0, "transBatchA", "transA");
  const Tensor product = matmul(call.name(), a, operand(1, "transBatchB", "transB"));
  return call.number("alpha", 1) == 1 ? product : product * call.parameter("alpha", 1);
}

Tensor activated_product(Call& call) {
  Tensor y = translate_as("Gemm", call)[0].tensor;
  if (!call.has("activation")) return y;
  const auto number = [&](std::string_view attribute) {
    return [&call, attribute](float fallback) { return call.parameter(attribute, fallback); };
  };
  return named_activation("activation", call.string("activation"), number("activation_alpha"),
                          number(call.has("activation_gamma") ? "activation_gamma" : "activation_beta"))(y);
}

Tensor activated_convolution(Call& call) {
  Tensor y = plus(convolve(call, call[0], call[1], call.optional(2)), call.optional(3));
  if (!call.has("activation")) return y;
  const TakeNumber next = numbers_in_turn(call, "activation_params", y);
  return named_activation("activation", call.string("activation"), std::cref(next), std::cref(next))(y);
}

Values normalize_sum(Call& call) {
  const Tensor total = plus(call[0] + call[1], call.optional(4));
  const auto [y, statistics] = layer_norm(total, {total.dim(-1)}, call[2], call.optional(3), epsilon_of(call));
  return {y, statistics.mean, statistics.inverse_deviation, total};
}

Values normalize_sum_by_root_mean_square(Call& call) {
  const Tensor total = plus(call[0] + call[1], call.optional(3));
  const Tensor squares = mean(total * total, {total.rank() - 1}, true);
  const Tensor inverse = 1.0 / sqrt(squares + parameter(total, epsilon_of(call)));
  return {total * inverse * call[2], zeros(total.dtype(), inverse.shape()), inverse, total};
}

/// `as_floats` takes the place of a table, the weight or the bias among the inputs, and some of its elements.
Values embed(const Call& call, const Tensor& given_positions,
             const std::function<Tensor(size_t, const Tensor&)>& as_floats) {
  const Tensor& words = call.ranked(0, 2);
  const auto rows = [&](size_t table, const Tensor& indices) {
    return as_floats(table, take(call.name(), call.ranked(table, 2), 0, indices));
  };
  Tensor total = rows(2, words);
  total = total + rows(3, given_positions ? given_positions : prim::iota(DType::I64, {words.dim(1)}));
  if (call.has(1) || call.has(4)) total = total + rows(4, call.ranked(1, 2));
  const Tensor weight = as_floats(5, call[5]);
  const Tensor y = layer_norm(total, {total.dim(-1)}, weight, as_floats(6, call[6]), epsilon_of(call)).output;
  const Tensor lengths = call.has(7) ? cast(count_true(is_equal_to(call.ranked(7, 2), 1), {1}, false), DType::I32)
                                     : zeros(DType::I32, {words.dim(0)});
  return {y, lengths, total};
}

Values embed_floats(Call& call) {
  Values results = embed(call, call.optional(8), [](size_t /*input*/, const Tensor& x) { return widen(x); });
  for (const size_t output : {0, 2}) results[output] = result_as(results[output].tensor, call[2].dtype());
  return results;
}

Values embed_codes(Call& call) {
  return embed(call, {}, [&](size_t input, const Tensor& codes) {
    return cast(centre(codes, call.scalar(input + 11)), DType::F32) * call.scalar(input + 6);
  });
}

constexpr Operator kOperators[] = {
    {"Gelu", 1, "", [](Call& call) { return gelu(call[0], Gelu::Exact); }},
    {"BiasGelu", 2, "", [](Call& call) { return gelu(call[0] + call[1], Gelu::Exact); }},
    {"FastGelu", 2, "", [](Call& call) { return gelu(plus(call[0], call.optional(1)), Gelu::Tanh); }},
    {"QuickGelu", 1, "alpha", [](Call& call) { return call[0] * sigmoid(call[0] * call.parameter("alpha", 1.702F)); }},
    {"FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", scaled_product},
    {"FusedGemm", 3, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     activated_product},
    {"FusedConv", 4, "activation activation_params auto_pad dilations group kernel_shape pads strides",
     activated_convolution},
    {"SkipLayerNormalization", 5, "epsilon", normalize_sum},
    {"SkipSimplifiedLayerNormalization", 4, "epsilon", normalize_sum_by_root_mean_square},
    // The type of the mask's index only serves to infer shapes.
    {"EmbedLayerNormalization", 9, "epsilon mask_index_type", embed_floats, Types::Plain},
    {"QEmbedLayerNormalization", 18, "epsilon mask_index_type", embed_codes, Types::Plain},
};

}  // namespace

Operators microsoft::fused_operators() { return kOperators; }

}  // namespace tenun::onnx
