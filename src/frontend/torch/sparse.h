#pragma once

#include <ATen/core/Tensor.h>

/// A sparse tensor on the device is PyTorch's own, with dense parts there. Its arithmetic falls back.
namespace tenun::bridge {

/// Gives the device each operator that the CPU has for sparse tensors.
void register_sparse_operators();

/// The indices of a sparse tensor, and last its values.
std::vector<at::Tensor> parts_of_sparse(const at::Tensor& tensor);

/// Gives `tensor` what an operator has written into its copy on the CPU, whose parts were `earlier_parts` before.
/// As on the CPU, a part that the operator has not replaced keeps its storage.
void write_back_sparse(const at::Tensor& tensor, const at::Tensor& host, at::TensorList earlier_parts);

}  // namespace tenun::bridge
