// PyTorch would take some layers apart into many small operators, so they are caught above autograd and bring their own
// backward passes. Whatever those do not cover is left to PyTorch's pieces after all.

#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <functional>
#include <optional>

#include "record/tensor.h"

namespace tenun::bridge {

using torch::autograd::AutogradContext;
using Tensors = torch::autograd::variable_list;
using OptionalTensor = std::optional<at::Tensor>;

Tensors wrap_all(std::initializer_list<Tensor> values);
OptionalTensor if_defined(const at::Tensor& tensor);

/// Whether a tensor is a dense one on the device, with no tangent and none of the wrappers of `torch.func`.
bool is_ordinary(const at::Tensor& tensor);
/// Whether all are ordinary, with one floating type.
bool are_ordinary_floats(at::TensorList tensors);

/// Whether a tracer or a dispatch mode is to see this thread's operators. One that has already seen the current call
/// does not count.
bool is_traced();

/// Whether a backward pass must itself be differentiated or transformed, which only PyTorch's pieces can be.
bool needs_pieces(const Tensors& gradients);
/// The gradients of `inputs`, by running `pieces` on them under autograd.
Tensors differentiate(const std::function<Tensors(const Tensors&)>& pieces, Tensors inputs, const Tensors& gradients);

}  // namespace tenun::bridge
