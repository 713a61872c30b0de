#pragma once

#include <vector>

#include "ops/layer.h"

namespace tenun::ops {

/// Each list has an entry for each spatial dimension, of which there may be any number.
struct Convolution {
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  int64_t groups = 1;
  /// A transposed convolution is the input gradient of the plain one with the same weight.
  bool transposed = false;
  /// What a transposed convolution adds at the far end of its result.
  Sizes output_padding = {};
};

/// The input is [batch, in, spatial...] and the weight [out, in / groups, kernel...], or [in, out / groups, kernel...]
/// if transposed. The bias is [out], or absent.
Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias, const Convolution& options);

LayerGradients convolution_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                    const Convolution& options, Wanted wanted);

}  // namespace tenun::ops
