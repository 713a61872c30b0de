// Convolutions.

#include "ops/convolution.h"

#include "frontend/torch/call.h"
#include "frontend/torch/precision.h"

namespace tenun::bridge {
namespace {

ops::Convolution convolution_options(const Call& call) {
  return {.stride = call.integers(3),
          .padding = call.integers(4),
          .dilation = call.integers(5),
          .groups = call.integer(8),
          .transposed = call.flag(6),
          .output_padding = call.integers(7)};
}

/// A convolution's results are channels last if either operand is.
at::Tensor format_model(const at::Tensor& input, const at::Tensor& weight) {
  return input.suggest_memory_format() == at::MemoryFormat::Contiguous ? weight : input;
}

void convolution(Call& call) {
  const ops::Tf32Scope precision = convolution_precision();
  call.give_in_format_of(ops::convolution(call.value(0), call.value(1), call.value(2), convolution_options(call)),
                         format_model(call.tensor(0), call.tensor(1)));
}

void convolution_backward(Call& call) {
  const ops::Tf32Scope precision = convolution_precision();
  const std::vector<bool> mask = call.flags(9);
  const auto [input, weight, bias] = ops::convolution_backward(call.value(0), call.value(1), call.value(2),
                                                               convolution_options(call), {mask[0], mask[1], mask[2]});
  const at::Tensor& model = format_model(call.tensor(1), call.tensor(2));
  call.give_in_format_of(input, model);
  // With any other strides than the weight's own, autograd would copy its gradient.
  weight ? call.give_like(weight, call.tensor(2)) : call.give(weight);
  call.give(bias);
}

const Operators kOperators = {
    {"convolution_overrideable", convolution},
    {"convolution_backward_overrideable", convolution_backward},
};

}  // namespace
}  // namespace tenun::bridge
