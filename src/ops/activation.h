#pragma once

#include "ops/arithmetic.h"

/// Activation functions, in the notation of arithmetic.h. Each `_gradient` takes the gradient of the result first, and
/// then the function's input `x` or its result `y`.
namespace tenun::ops {

Tensor relu(const Tensor& x);
/// `x` where it exceeds `limit` or is NaN, and otherwise `fill`.
Tensor threshold(const Tensor& x, const Tensor& limit, const Tensor& fill);
Tensor threshold_gradient(const Tensor& gradient, const Tensor& x, const Tensor& limit);
/// Of `clamp`, with no gradient at the bounds.
Tensor hardtanh_gradient(const Tensor& gradient, const Tensor& x, const Tensor& least, const Tensor& most);

/// Of the hard and the soft shrinking toward zero by `width`.
Tensor shrink_gradient(const Tensor& gradient, const Tensor& x, const Tensor& width);

Tensor leaky_relu(const Tensor& x, const Tensor& slope);
Tensor leaky_relu_gradient(const Tensor& gradient, const Tensor& x, const Tensor& slope);

/// `scale * x` for a positive `x`, and otherwise `scale * alpha * (exp(input_scale * x) - 1)`.
struct Elu {
  Tensor alpha;
  Tensor scale;
  Tensor input_scale;
};
Tensor elu(const Tensor& x, const Elu& options);
Tensor elu_gradient(const Tensor& gradient, const Tensor& x, const Elu& options);
Tensor elu_gradient_from_result(const Tensor& gradient, const Tensor& y, const Elu& options);

enum class Gelu : uint8_t { Exact, Tanh };
Tensor gelu(const Tensor& x, Gelu form);
Tensor gelu_gradient(const Tensor& gradient, const Tensor& x, Gelu form);

Tensor silu(const Tensor& x);
Tensor silu_gradient(const Tensor& gradient, const Tensor& x);
Tensor sigmoid_gradient(const Tensor& gradient, const Tensor& y);
Tensor tanh_gradient(const Tensor& gradient, const Tensor& y);

/// `log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` exceeds `limit`.
Tensor softplus(const Tensor& x, const Tensor& beta, const Tensor& limit);
Tensor softplus_gradient(const Tensor& gradient, const Tensor& x, const Tensor& beta, const Tensor& limit);

Tensor hardsigmoid(const Tensor& x);
Tensor hardsigmoid_gradient(const Tensor& gradient, const Tensor& x);
Tensor hardswish(const Tensor& x);
Tensor hardswish_gradient(const Tensor& gradient, const Tensor& x);

}  // namespace tenun::ops
