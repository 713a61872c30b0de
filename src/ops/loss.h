#pragma once

#include <cstdint>

#include "record/tensor.h"

namespace tenun::ops {

/// What becomes of the losses of the single elements.
enum class Reduction : uint8_t { None, Mean, Sum };

/// The negative log likelihood of [batch, classes, ...] or [classes], for a target that lacks the classes.
struct Likelihood {
  Tensor input;
  Tensor target;
  Tensor weight;  ///< [classes], or absent.
  Reduction reduction = Reduction::Mean;
  int64_t ignored = -100;  ///< A target that counts for nothing. Any other that is no class is an IndexError.
};

struct LikelihoodLoss {
  Tensor loss;
  Tensor total_weight;  ///< Of the targets that count, and zero where a batch is not reduced.
};

LikelihoodLoss nll_loss(const Likelihood& arguments);
Tensor nll_loss_backward(const Tensor& gradient, const Likelihood& arguments, const Tensor& total_weight);

/// A prediction and its target, of one type. They broadcast, and a backward function gives the gradient of the
/// broadcast input.
struct Comparison {
  Tensor input;
  Tensor target;
  Reduction reduction = Reduction::Mean;
};

Tensor mse_loss(const Comparison& arguments);
Tensor mse_loss_backward(const Tensor& gradient, const Comparison& arguments);

/// Quadratic for errors below `beta`, and beyond it linear with a slope of `slope`. That is 1 for the smooth L1 loss
/// and `beta` for Huber's.
Tensor smooth_l1_loss(const Comparison& arguments, double beta, double slope);
Tensor smooth_l1_loss_backward(const Tensor& gradient, const Comparison& arguments, double beta, double slope);

/// The input and the target have one shape, and lie between 0 and 1 or reading the result throws UsageError. The weight
/// broadcasts to them, or is absent.
Tensor binary_cross_entropy(const Comparison& arguments, const Tensor& weight);
Tensor binary_cross_entropy_backward(const Tensor& gradient, const Comparison& arguments, const Tensor& weight);

}  // namespace tenun::ops
