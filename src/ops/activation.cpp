#include "ops/activation.h"

#include <numbers>

#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

constexpr double kInverseSqrt2 = std::numbers::sqrt2 / 2;
constexpr double kSqrt2OverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Tensor is_positive(const Tensor& x) { return x > constant(x, 0); }
Tensor zero_where(const Tensor& condition, const Tensor& x) { return where(condition, constant(x, 0), x); }

/// What a GELU maps to -1 .. 1: twice the normal distribution's integral less one, or its approximation.
Tensor gelu_gate(const Tensor& x, Gelu form) {
  if (form == Gelu::Exact) return prim::unary(Op::Erf, x * kInverseSqrt2);
  return tanh((x + x * x * x * kGeluCubic) * kSqrt2OverPi);
}

Tensor shifted_relu6(const Tensor& x) { return clamp(x + 3.0, constant(x, 0), constant(x, 6)); }

}  // namespace

Tensor relu(const Tensor& x) { return maximum(x, constant(x, 0)); }
Tensor threshold(const Tensor& x, const Tensor& limit, const Tensor& fill) { return where(x <= limit, fill, x); }
Tensor threshold_gradient(const Tensor& gradient, const Tensor& x, const Tensor& limit) {
  return zero_where(x <= limit, gradient);
}

Tensor hardtanh_gradient(const Tensor& gradient, const Tensor& x, const Tensor& least, const Tensor& most) {
  return zero_where((x <= least) | (x >= most), gradient);
}

Tensor shrink_gradient(const Tensor& gradient, const Tensor& x, const Tensor& width) {
  return where(abs(x) > width, gradient, constant(gradient, 0));
}

Tensor leaky_relu(const Tensor& x, const Tensor& slope) { return leaky_relu_gradient(x, x, slope); }
Tensor leaky_relu_gradient(const Tensor& gradient, const Tensor& x, const Tensor& slope) {
  return where(is_positive(x), gradient, gradient * slope);
}

Tensor elu(const Tensor& x, const Elu& options) {
  const Tensor below = prim::unary(Op::Expm1, x * options.input_scale) * (options.alpha * options.scale);
  return where(is_positive(x), x * options.scale, below);
}

Tensor elu_gradient(const Tensor& gradient, const Tensor& x, const Elu& options) {
  const Tensor below = exp(x * options.input_scale) * (options.input_scale * options.alpha * options.scale);
  return gradient * where(x <= constant(x, 0), below, options.scale);
}

Tensor elu_gradient_from_result(const Tensor& gradient, const Tensor& y, const Elu& options) {
  const Tensor below = (y + options.alpha * options.scale) * options.input_scale;
  return gradient * where(y <= constant(y, 0), below, options.scale);
}

Tensor gelu(const Tensor& x, Gelu form) { return x * 0.5 * (gelu_gate(x, form) + 1.0); }

Tensor gelu_gradient(const Tensor& gradient, const Tensor& x, Gelu form) {
  const Tensor gate = gelu_gate(x, form);
  const Tensor slope = form == Gelu::Exact ? exp(x * x * -0.5) : (1.0 - gate * gate) * (x * x * (3 * kGeluCubic) + 1.0);
  return gradient * (gate + 1.0 + x * slope * kSqrt2OverPi) * 0.5;
}

Tensor silu(const Tensor& x) { return x / (exp(-x) + 1.0); }

Tensor silu_gradient(const Tensor& gradient, const Tensor& x) {
  const Tensor gate = sigmoid(x);
  return gradient * gate * (x * (1.0 - gate) + 1.0);
}

Tensor sigmoid_gradient(const Tensor& gradient, const Tensor& y) { return gradient * (1.0 - y) * y; }
Tensor tanh_gradient(const Tensor& gradient, const Tensor& y) { return gradient * (1.0 - y * y); }

Tensor softplus(const Tensor& x, const Tensor& beta, const Tensor& limit) {
  const Tensor scaled = x * beta;
  return where(scaled > limit, x, prim::unary(Op::Log1p, exp(scaled)) / beta);
}

Tensor softplus_gradient(const Tensor& gradient, const Tensor& x, const Tensor& beta, const Tensor& limit) {
  const Tensor scaled = x * beta;
  return where(scaled > limit, gradient, gradient * sigmoid(scaled));
}

Tensor hardsigmoid(const Tensor& x) { return shifted_relu6(x) / 6.0; }
Tensor hardsigmoid_gradient(const Tensor& gradient, const Tensor& x) {
  return where(abs(x) < constant(x, 3), gradient / 6.0, constant(x, 0));
}

Tensor hardswish(const Tensor& x) { return x * shifted_relu6(x) / 6.0; }
Tensor hardswish_gradient(const Tensor& gradient, const Tensor& x) {
  return zero_where(x <= constant(x, -3), where(x < constant(x, 3), gradient * (x / 3.0 + 0.5), gradient));
}

}  // namespace tenun::ops
