#pragma once

#include "record/tensor.h"

/// For training in half precision, where a loss is scaled up so that its small gradients survive.
namespace tenun::ops {

/// Multiplies each gradient by the F32 scalar `factor`. Gives 1 if one of them was not finite, and otherwise `found`.
Tensor unscale(std::vector<Tensor>& gradients, const Tensor& factor, Tensor found);

struct LossScale {
  Tensor scale;  ///< An F32 scalar.
  Tensor run;    ///< An I32 scalar: the steps since the scale last changed.
};

/// The scale backs off where `found` is not zero. It grows after `interval` steps without that, unless it would
/// overflow.
LossScale next_scale(const LossScale& last, const Tensor& found, double growth, double backoff, int64_t interval);

}  // namespace tenun::ops
