// What ONNX Runtime's quantiser writes for activations of 8 bits. A quantized value is three inputs in a row: its
// codes, its scale and its zero point.

#include "frontend/onnx/integer_products.h"
#include "frontend/onnx/operators.h"
#include "ops/layer.h"
#include "ops/softmax.h"

namespace tenun::onnx {
namespace {

using namespace ops;

Tensor zero_point(const Call& call, size_t input) { return call.has(input) ? call.scalar(input) : Tensor(); }

Tensor dequantized(const Call& call, size_t codes) {
  const Tensor centred = cast(centre(call[codes], zero_point(call, codes + 2)), DType::F32);
  return centred * call.scalar(codes + 1);
}

/// By the inputs `scale` and the next. Without a zero point, it has the type of the first input.
Tensor quantized(const Call& call, const Tensor& y, size_t scale) {
  const Tensor zero = zero_point(call, scale + 1);
  return round_saturating(y / call.scalar(scale), zero, (zero ? zero : call[0]).dtype());
}

template <Op kOp>
Tensor pairwise(Call& call) {
  const Tensor a = dequantized(call, 0);
  return quantized(call, binary(kOp, a, dequantized(call, 3)), 6);
}

/// The standard operator of this name, on floats.
Tensor between_codes(std::string_view name, Call& call) {
  Tensor x = dequantized(call, 0);
  const bool channels_last = call.flag("channels_last") && x.rank() > 2;
  std::vector<int> order = row_major(x.rank());
  if (channels_last) {
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
    x = permute(x, order);
  }
  Call on_floats = call.with_inputs({x});
  Tensor y = translate_as(name, on_floats)[0].tensor;
  if (channels_last) {
    order = row_major(x.rank());
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    y = permute(y, order);
  }
  return quantized(call, y, 3);
}

Tensor normalize_exponentials(Call& call) {
  const Tensor x = dequantized(call, 0);
  const int dim = call.axis(-1);
  // Before opset 13, a row was all the dimensions from the axis on.
  const Tensor rows = call.integer("opset") < 13 ? flatten_from(x, dim) : x;
  return quantized(call, reshape(softmax(rows, dim), x.shape()), 3);
}

Tensor join(Call& call) {
  std::vector<Tensor> parts = {dequantized(call, 2)};
  for (size_t input = 5; input < call.values().size(); input += 3) parts.push_back(dequantized(call, input));
  return quantized(call, concatenate(parts, normalize_dim("axis", call.integer("axis"), parts[0].rank())), 0);
}

Tensor choose(Call& call) {
  const Tensor first = dequantized(call, 1);
  return quantized(call, where(call[0], first, dequantized(call, 4)), 7);
}

Tensor general_product(Call& call) {
  const Tensor a = call.flag("transA") ? transpose(call.ranked(0, 2), 0, 1) : call.ranked(0, 2);
  const Tensor b = call.flag("transB") ? transpose(call.ranked(3, 2), 0, 1) : call.ranked(3, 2);
  Tensor sums = integer_matmul(call.name(), a, call.optional(2), b, call.optional(5));
  if (call.has(6)) sums = sums + expand(call[6], sums.shape());
  const Tensor scale = call.scalar(1) * by_column(call[4], b);
  const Tensor y = cast(sums, DType::F32) * (scale * parameter(scale, call.number("alpha", 1)));
  return call.has(7) ? quantized(call, y, 7) : y;
}

/// The sums on the scales of both factors, plus the input `bias` if there is one.
Values as_floats(const Call& call, const Tensor& sums, const Tensor& a_scale, const Tensor& b_scale, size_t bias) {
  const Tensor rows = widen(by_row(a_scale, call[0]));
  const Tensor y = cast(sums, DType::F32) * (rows * widen(by_column(b_scale, call[1])));
  return {result_as(call.has(bias) ? y + call.widened(bias) : y, b_scale.dtype())};
}

Values product_as_floats(Call& call) {
  const Tensor sums = integer_matmul(call.name(), call[0], call.optional(4), call[1], call.optional(5));
  return as_floats(call, sums, call[2], call[3], 6);
}

Values quantize_and_multiply(Call& call) {
  expect_dtype(call.name(), "input", call[0], DType::F32);
  const auto [codes, scale, zero] = quantize_dynamically(call[0]);
  return as_floats(call, integer_matmul(call.name(), codes, zero, call[1], call.optional(3)), scale, call[2], 4);
}

/// The weights are [directions, features, gates * width]. The activations stay floats.
Values recur_with_codes(Call& call) {
  const auto weights = [&](size_t codes, size_t scale) {
    const auto by_gate = [&](const Tensor& x) {
      return x.rank() == 1 ? reshape(x, {x.dim(0), 1, 1}) : unsqueeze(x, 1);
    };
    const Tensor centred = cast(centre(call.ranked(codes, 3), by_gate(call[scale + 1])), DType::F32);
    return transpose(centred * by_gate(call[scale]), 1, 2);
  };
  Values inputs = call.values();
  inputs.resize(8);
  inputs[1] = weights(1, 8);
  inputs[2] = weights(2, 10);
  Call on_floats = call.with_inputs(std::move(inputs));
  return translate_as("LSTM", on_floats);
}

constexpr Operator kOperators[] = {
    {"QuantizeLinear", 3, "axis", [](Call& call) { return translate_as("QuantizeLinear", call); }, Types::Any},
    {"DequantizeLinear", 3, "axis", [](Call& call) { return translate_as("DequantizeLinear", call); }, Types::Any},
    {"QLinearAdd", 8, "", pairwise<Op::Add>, Types::Plain},
    {"QLinearMul", 8, "", pairwise<Op::Mul>, Types::Plain},
    {"QLinearSigmoid", 5, "", [](Call& call) { return between_codes("Sigmoid", call); }, Types::Plain},
    {"QLinearLeakyRelu", 5, "alpha", [](Call& call) { return between_codes("LeakyRelu", call); }, Types::Plain},
    {"QLinearAveragePool", 5, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
     [](Call& call) { return between_codes("AveragePool", call); }, Types::Plain},
    {"QLinearGlobalAveragePool", 5, "channels_last",
     [](Call& call) { return between_codes("GlobalAveragePool", call); }, Types::Plain},
    {"QLinearSoftmax", 5, "axis opset", normalize_exponentials, Types::Plain},
    {"QLinearConcat", kMany, "axis", join, Types::Plain},
    {"QLinearWhere", 9, "", choose, Types::Plain},
    {"QGemm", 9, "alpha transA transB", general_product, Types::Plain},
    {"MatMulIntegerToFloat", 7, "", product_as_floats, Types::Plain},
    {"DynamicQuantizeMatMul", 5, "", quantize_and_multiply, Types::Plain},
    {"DynamicQuantizeLSTM", 12, "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     recur_with_codes, Types::Plain},
};

}  // namespace

Operators microsoft::quantized_operators() { return kOperators; }

}  // namespace tenun::onnx
