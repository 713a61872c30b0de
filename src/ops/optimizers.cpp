#include "ops/optimizers.h"

#include <cmath>

#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

Tensor times(const Tensor& x, double factor) { return x * parameter(x, factor); }

Tensor decayed_gradient(const Descent& descent, const Tensor& weight) {
  return descent.decay == 0 ? descent.gradient : descent.gradient + times(weight, descent.decay);
}

/// `1 - beta ^ step`, without the cancellation.
Tensor bias_correction(double beta, const Tensor& step) { return -prim::unary(Op::Expm1, times(step, std::log(beta))); }

}  // namespace

void adam(AdamState state, const Descent& descent, const Tensor& step, const Adam& options) {
  const auto& [weight, mean, square, greatest_square] = state;
  const Tensor gradient = options.decouples_decay ? descent.gradient : decayed_gradient(descent, weight);
  if (options.decouples_decay) weight = weight * (1.0 - times(descent.rate, descent.decay));
  mean = lerp(mean, gradient, parameter(mean, 1 - options.first_beta));
  square = times(square, options.second_beta);
  square = square + times(gradient, 1 - options.second_beta) * gradient;
  if (greatest_square) greatest_square = maximum(greatest_square, square);
  const Tensor correction = sqrt(bias_correction(options.second_beta, step));
  const Tensor spread = sqrt(greatest_square ? greatest_square : square) / correction;
  const Tensor stride = descent.rate / bias_correction(options.first_beta, step) * mean;
  weight = weight - stride / (spread + parameter(spread, options.epsilon));
}

void sgd(Tensor& weight, Tensor& velocity, const Descent& descent, const Momentum& momentum) {
  Tensor direction = decayed_gradient(descent, weight);
  if (velocity) {
    const Tensor push = times(direction, 1 - momentum.dampening);
    velocity = momentum.is_first_step ? direction : times(velocity, momentum.factor) + push;
    direction = momentum.nesterov ? direction + times(velocity, momentum.factor) : velocity;
  }
  weight = weight - descent.rate * direction;
}

void adagrad(Tensor& weight, Tensor& squares, const Descent& descent, const Tensor& step, double rate_decay,
             double epsilon) {
  const Tensor gradient = decayed_gradient(descent, weight);
  squares = squares + gradient * gradient;
  const Tensor stride = descent.rate / (times(step - 1, rate_decay) + 1) * gradient;
  weight = weight - stride / (sqrt(squares) + parameter(squares, epsilon));
}

}  // namespace tenun::ops
