// Activation functions and their gradients.

#include "frontend/torch/elementwise.h"
#include "ops/activation.h"
#include "ops/pointwise.h"

namespace tenun::bridge {
namespace {

using enum Takes;
using X = const Operands&;

ops::Gelu gelu_form(std::string_view approximate) {
  if (approximate != "none" && approximate != "tanh") throw UsageError("approximate can be 'none' or 'tanh'");
  return approximate == "none" ? ops::Gelu::Exact : ops::Gelu::Tanh;
}

/// A result tells the sign of the input only if the coefficient for negative inputs is not negative itself.
void check_result_suffices(const Call& call, size_t coefficient, size_t is_result) {
  if (call.flag(is_result) && call.real(coefficient) < 0) throw Unsupported();
}

Tensor leaky_relu_backward(X x) {
  check_result_suffices(x.call, 2, 3);
  return ops::leaky_relu_gradient(x[0], x[1], x[2]);
}

Tensor elu_backward(X x) {
  check_result_suffices(x.call, 1, 4);
  const ops::Elu options{x[1], x[2], x[3]};
  return x.call.flag(4) ? ops::elu_gradient_from_result(x[0], x[5], options) : ops::elu_gradient(x[0], x[5], options);
}

const Operators kOperators(elementwise_operators({
    {"relu", "x", Numbers, [](X x) { return ops::relu(x[0]); }},
    {"threshold", "xnv", Numbers, [](X x) { return ops::threshold(x[0], x[1], x[2]); }},
    {"threshold_backward", "xxn", Numbers, [](X x) { return ops::threshold_gradient(x[0], x[1], x[2]); }},
    {"hardtanh", "xvv", Numbers, [](X x) { return ops::clamp(x[0], x[1], x[2]); }},
    {"hardtanh_backward", "xxnn", Floats, [](X x) { return ops::hardtanh_gradient(x[0], x[1], x[2], x[3]); }},
    {"hardshrink_backward softshrink_backward", "xxv", Floats,
     [](X x) { return ops::shrink_gradient(x[0], x[1], x[2]); }},
    {"leaky_relu", "xn", Floats, [](X x) { return ops::leaky_relu(x[0], x[1]); }},
    {"leaky_relu_backward", "xxn-", Floats, leaky_relu_backward},
    {"elu", "xnnn", Floats, [](X x) { return ops::elu(x[0], {x[1], x[2], x[3]}); }},
    {"elu_backward", "xnnn-x", Floats, elu_backward},
    {"gelu", "x-", Floats, [](X x) { return ops::gelu(x[0], gelu_form(x.call.string(1))); }},
    {"gelu_backward", "xx-", Floats, [](X x) { return ops::gelu_gradient(x[0], x[1], gelu_form(x.call.string(2))); }},
    {"silu", "x", Floats, [](X x) { return ops::silu(x[0]); }},
    {"silu_backward.grad_input", "xx", Floats, [](X x) { return ops::silu_gradient(x[0], x[1]); }},
    {"sigmoid", "x", AsFloats, [](X x) { return ops::sigmoid(x[0]); }},
    {"sigmoid_backward", "xx", Floats, [](X x) { return ops::sigmoid_gradient(x[0], x[1]); }},
    {"tanh_backward", "xx", Floats, [](X x) { return ops::tanh_gradient(x[0], x[1]); }},
    {"softplus", "xnn", Floats, [](X x) { return ops::softplus(x[0], x[1], x[2]); }},
    {"softplus_backward", "xxnn", Floats, [](X x) { return ops::softplus_gradient(x[0], x[1], x[2], x[3]); }},
    {"hardsigmoid", "x", Floats, [](X x) { return ops::hardsigmoid(x[0]); }},
    {"hardsigmoid_backward", "xx", Floats, [](X x) { return ops::hardsigmoid_gradient(x[0], x[1]); }},
    {"hardswish", "x", Floats, [](X x) { return ops::hardswish(x[0]); }},
    {"hardswish_backward", "xx", Floats, [](X x) { return ops::hardswish_gradient(x[0], x[1]); }},
}));

}  // namespace
}  // namespace tenun::bridge
