#include <algorithm>

#include "frontend/onnx/integer_products.h"
#include "frontend/onnx/operators.h"
#include "ops/layer.h"

namespace tenun::onnx {
namespace {

using namespace ops;

/// A scale or a zero point of QuantizeLinear or its inverse, as it broadcasts to the input. It may be absent.
Tensor spread(const Call& call, size_t input) {
  const Tensor& x = call[0];
  const int64_t stated = call.integer("block_size", 0);
  if (stated == 0 || !call.has(input)) return along(call.optional(input), x, call.integer("axis", 1));
  if (stated < 0) Call::refuse("block_size", std::to_string(stated));
  const int dim = call.axis(1);
  const int64_t block = std::clamp<int64_t>(x.dim(dim), 1, stated);
  Shape shape = x.shape();
  shape[dim] = ceil_div(shape[dim], block);
  expect_shape(call.name(), "scale or zero point", call[input], shape);
  return repeat_blocks(call[input], dim, block, x.dim(dim));
}

Values quantize(Call& call) {
  const Element& to = call.type("output_dtype", call.has(2) ? &call.element(2) : &element_of(DType::U8));
  if (call.has(2) && &to != &call.element(2))
    throw UsageError("its zero point lacks the type that 'output_dtype' names");
  const DType precision = call.dtype("precision", is_float(call[1].dtype()) ? call[1].dtype() : DType::F32);
  const auto rounded = [&](const Tensor& x) { return widen(cast(x, precision)); };
  const Tensor x = rounded(call[0]);
  const Tensor steps = rounded(x / rounded(spread(call, 1)));
  const Tensor zero = spread(call, 2);
  if (!to.narrow) return {round_saturating(steps, zero, to.dtype)};
  if (!is_float(to.dtype))
    return {Value(round_saturating(steps, zero, to.dtype, to.narrow->least, to.narrow->most), &to)};
  return {convert(zero ? steps + cast(zero, steps.dtype()) : steps, to, call.flag("saturate", true))};
}

Values dequantize(Call& call) {
  expect_float(call.name(), "scale", call[1]);
  const Tensor scale = widen(spread(call, 1));
  const Tensor zero = spread(call, 2);
  Value result(cast(cast(centre(call[0], zero), scale.dtype()) * scale, call.dtype("output_dtype", call[1].dtype())));
  const bool is_float32 = call[1].dtype() == DType::F32 && result.tensor.dtype() == DType::F32;
  if (is_float32 && call.integer("block_size", 0) == 0) {
    const bool has_axis = scale.rank() > 0 || (zero && zero.rank() > 0);
    result.dequantized =
        std::make_shared<Dequantized>(Dequantized{call[0], call[1], call.optional(2), has_axis ? call.axis(1) : -1});
  }
  return {result};
}

Values quantize_by_own_range(Call& call) {
  expect_dtype(call.name(), "input", call[0], DType::F32);
  const auto [values, scale, zero] = quantize_dynamically(call[0]);
  return {values, scale, zero};
}

/// Sums of products on the scales `first` and `second`, on the scale and zero point of inputs 6 and 7.
Tensor requantize(const Call& call, const Tensor& sums, const Tensor& first, const Tensor& second) {
  const Tensor both = widen(first) * widen(second);
  const Tensor factor = both / widen(call.scalar(6));
  return round_saturating(cast(sums, DType::F32) * factor, call.scalar(7), call[7].dtype());
}

Tensor quantized_product(Call& call) {
  const Tensor sums = integer_matmul(call.name(), call[0], call[2], call[3], call[5]);
  const Tensor rows = by_row(call[1], call[0]);
  return requantize(call, sums, rows, by_column(call[4], call[3]));
}

Tensor quantized_convolution(Call& call) {
  Tensor sums = integer_convolution(call, call[0], call[2], call[3], call[5]);
  if (call.has(8)) sums = sums + per_channel(call.ranked(8, 1), sums.shape());
  const Tensor channels = along(call[4], sums, 1);
  return requantize(call, sums, call.scalar(1), channels);
}

constexpr std::string_view kConvolution = "auto_pad dilations group kernel_shape pads strides";

constexpr Operator kOperators[] = {
    {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize, Types::Any},
    {"DequantizeLinear", 3, "axis block_size output_dtype", dequantize, Types::Any},
    {"DynamicQuantizeLinear", 1, "", quantize_by_own_range, Types::Plain},
    {"MatMulInteger", 4, "",
     [](Call& call) { return integer_matmul(call.name(), call[0], call.optional(2), call[1], call.optional(3)); },
     Types::Plain},
    {"ConvInteger", 4, kConvolution,
     [](Call& call) { return integer_convolution(call, call[0], call.optional(2), call[1], call.optional(3)); },
     Types::Plain},
    {"QLinearMatMul", 8, "", quantized_product, Types::Plain},
    {"QLinearConv", 9, kConvolution, quantized_convolution, Types::Plain},
};

}  // namespace

Operators quantization_operators() { return kOperators; }

}  // namespace tenun::onnx
