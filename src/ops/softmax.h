#pragma once

#include "record/tensor.h"

/// A scalar counts as a vector of one element. Each backward takes the forward's `output`.
namespace tenun::ops {

Tensor softmax(const Tensor& input, int64_t dim);
Tensor softmax_backward(const Tensor& gradient, const Tensor& output, int64_t dim);

/// Like softmax, but a row that holds only minus infinity gives zeros instead of NaN.
Tensor safe_softmax(const Tensor& input, int64_t dim);

Tensor log_softmax(const Tensor& input, int64_t dim);
Tensor log_softmax_backward(const Tensor& gradient, const Tensor& output, int64_t dim);

}  // namespace tenun::ops
