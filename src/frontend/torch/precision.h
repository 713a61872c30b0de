#pragma once

#include <ATen/Context.h>

#include "ops/tf32_scope.h"

namespace tenun::bridge {

inline bool allows_tf32(at::Float32Op op) {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
}

/// As PyTorch's flags for CUDA have it.
[[nodiscard]] inline ops::Tf32Scope matmul_precision() { return ops::Tf32Scope(allows_tf32(at::Float32Op::MATMUL)); }

/// The flag for convolutions is on by default, so only the one for matmuls shows that the user has asked.
[[nodiscard]] inline ops::Tf32Scope convolution_precision() {
  return ops::Tf32Scope(allows_tf32(at::Float32Op::MATMUL) && allows_tf32(at::Float32Op::CONV));
}

}  // namespace tenun::bridge
