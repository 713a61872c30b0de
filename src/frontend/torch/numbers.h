#pragma once

#include <ATen/core/Tensor.h>

#include "record/tensor.h"

namespace tenun::bridge {

/// A user's number as an element of `dtype`. Throws Unsupported if it overflows, which most operators refuse.
Scalar to_element(const at::Scalar& number, DType dtype);

/// PyTorch lets a CPU tensor without dimensions stand in for a number beside tensors on any device.
inline bool is_host_scalar(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }
/// The element of such a tensor.
Scalar element_of(const at::Tensor& host_scalar);

/// Reads the greatest of some floats back, which runs the pending graph. It is NaN if one is, and 0 if there are none.
double read_greatest(const Tensor& x);

/// `dtype`, unless it is one of the wider unsigned types. PyTorch computes little with those, and decides what.
DType computable(DType dtype);

}  // namespace tenun::bridge
