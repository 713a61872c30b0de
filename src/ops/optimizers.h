#pragma once

#include "runtime/tensor.h"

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
/// `step` is a scalar that counts from one.
void adam(AdamState state, const Descent& descent, const Tensor& step, const Adam& options);

struct Momentum {
  double factor;
  double dampening;
  bool nesterov;
  bool is_first_step;
};
/// `velocity` is absent without momentum.
void sgd(Tensor& weight, Tensor& velocity, const Descent& descent, const Momentum& momentum);

void adagrad(Tensor& weight, Tensor& squares, const Descent& descent, const Tensor& step, double rate_decay,
             double epsilon);

}  // namespace tenun::ops
