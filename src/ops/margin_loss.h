#pragma once

#include "ops/loss.h"

/// Hinge losses, averaged over the classes of an input [batch, classes]. A loss that is not reduced is [batch]. A
/// shortfall that is NaN counts for nothing.
namespace tenun::ops {

/// Each class is to score `margin` less than the sample's target. A shortfall may be `squared`.
Tensor multi_margin_loss(const Likelihood& arguments, double margin, bool squared);
Tensor multi_margin_loss_backward(const Tensor& gradient, const Likelihood& arguments, double margin, bool squared);

struct MultilabelLoss {
  Tensor loss;
  Tensor is_target;  ///< Ones and zeros with the type of the input.
};

/// Each class that is no target is to score one less than each that is. A row of targets ends at its first -1.
MultilabelLoss multilabel_margin_loss(const Comparison& arguments);
Tensor multilabel_margin_loss_backward(const Tensor& gradient, const Comparison& arguments);

}  // namespace tenun::ops
