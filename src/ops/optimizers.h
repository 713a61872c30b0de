#pragma once

#include "record/tensor.h"

/// One update of one weight. All tensors have one type, F32 or F64, and each function replaces those of `state`.
namespace tenun::ops {

/// What all the optimizers take.
struct Descent {
  Tensor gradient;
  Tensor rate;  ///< A scalar.
  double decay = 0;
};

struct Adam {
  double first_beta;
  double second_beta;
  double epsilon;
  bool decouples_decay;
};
struct AdamState {
  Tensor& weight;
  Tensor& mean;
  Tensor& square;
  Tensor& greatest_square;  ///< Absent but for AMSGrad.
};
/// The scalars of an update, which many weights can share.
struct AdamNumbers {
  Tensor decay;  ///< That is added to the gradient. May be absent.
  bool is_near_mean;
  Tensor
      blend;  ///< From the mean towards the gradient if the result is near the mean, and otherwise from the gradient.
  Tensor second_beta;
  Tensor second_rest;
  Tensor epsilon;
  // These three change with the rate and the step.
  Tensor shrinkage = {};  ///< Of the weight. May be absent.
  Tensor stride = {};
  Tensor correction = {};
};
/// Leaves out those that change.
AdamNumbers adam_numbers(DType dtype, const Adam& options, double decay);
void adam(AdamState state, const Tensor& gradient, const AdamNumbers& numbers);
/// `step` is a scalar that counts from one.
void adam(AdamState state, const Descent& descent, const Tensor& step, const Adam& options);

struct Momentum {
  double factor;
  double dampening;
  bool nesterov;
  bool is_first_step;
};
struct SgdNumbers {
  Tensor rate;
  Tensor decay;  ///< May be absent.
  Tensor factor;
  Tensor push;  ///< Absent without dampening.
  Momentum momentum;
};
SgdNumbers sgd_numbers(const Tensor& rate, const Momentum& momentum, double decay);
/// `velocity` is absent without momentum.
void sgd(Tensor& weight, Tensor& velocity, const Tensor& gradient, const SgdNumbers& numbers);

void adagrad(Tensor& weight, Tensor& squares, const Descent& descent, const Tensor& step, double rate_decay,
             double epsilon);

}  // namespace tenun::ops
