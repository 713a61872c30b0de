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

AdamNumbers adam_numbers(DType dtype, const Adam& options, double decay) {
  const auto number = [&](double value) { return prim::parameter(Scalar::from_double(dtype, value)); };
  const bool is_near_mean = options.first_beta > 0.5;
  return {decay == 0 || options.decouples_decay ? Tensor() : number(decay),
          is_near_mean,
          number(is_near_mean ? 1 - options.first_beta : -options.first_beta),
          number(options.second_beta),
          number(1 - options.second_beta),
          number(options.epsilon)};
}

void adam(AdamState state, const Tensor& gradient, const AdamNumbers& numbers) {
  const auto& [weight, mean, square, greatest_square] = state;
  const Tensor slope = numbers.decay ? gradient + weight * numbers.decay : gradient;
  if (numbers.shrinkage) weight = weight * numbers.shrinkage;
  const Tensor change = numbers.blend * (slope - mean);
  mean = (numbers.is_near_mean ? mean : slope) + change;
  square = square * numbers.second_beta;
  square = square + slope * numbers.second_rest * slope;
  if (greatest_square) greatest_square = maximum(greatest_square, square);
  const Tensor spread = sqrt(greatest_square ? greatest_square : square) / numbers.correction + numbers.epsilon;
  weight = weight - numbers.stride * mean / spread;
}

void adam(AdamState state, const Descent& descent, const Tensor& step, const Adam& options) {
  AdamNumbers numbers = adam_numbers(state.weight.dtype(), options, descent.decay);
  if (options.decouples_decay) numbers.shrinkage = 1.0 - times(descent.rate, descent.decay);
  numbers.correction = sqrt(bias_correction(options.second_beta, step));
  numbers.stride = descent.rate / bias_correction(options.first_beta, step);
  adam(state, descent.gradient, numbers);
}

SgdNumbers sgd_numbers(const Tensor& rate, const Momentum& momentum, double decay) {
  return {rate, decay == 0 ? Tensor() : parameter(rate, decay), parameter(rate, momentum.factor),
          momentum.dampening == 0 ? Tensor() : parameter(rate, 1 - momentum.dampening), momentum};
}

void sgd(Tensor& weight, Tensor& velocity, const Tensor& gradient, const SgdNumbers& numbers) {
  Tensor direction = numbers.decay ? gradient + weight * numbers.decay : gradient;
  if (velocity) {
    const Tensor push = numbers.push ? direction * numbers.push : direction;
    velocity = numbers.momentum.is_first_step ? direction : velocity * numbers.factor + push;
    direction = numbers.momentum.nesterov ? direction + velocity * numbers.factor : velocity;
  }
  weight = weight - numbers.rate * direction;
}

void adagrad(Tensor& weight, Tensor& squares, const Descent& descent, const Tensor& step, double rate_decay,
             double epsilon) {
  const Tensor gradient = decayed_gradient(descent, weight);
  squares = squares + gradient * gradient;
  const Tensor stride = descent.rate / (times(step - 1, rate_decay) + 1) * gradient;
  weight = weight - stride / (sqrt(squares) + parameter(squares, epsilon));
}

}  // namespace tenun::ops
