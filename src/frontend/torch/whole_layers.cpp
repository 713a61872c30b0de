#include "frontend/torch/whole_layers.h"

#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "frontend/torch/call.h"

namespace tenun::bridge {

Tensors wrap_all(std::initializer_list<Tensor> values) {
  Tensors tensors;
  for (const Tensor& value : values) tensors.push_back(value ? wrap(value) : at::Tensor());
  return tensors;
}

OptionalTensor if_defined(const at::Tensor& tensor) { return tensor.defined() ? OptionalTensor(tensor) : std::nullopt; }

bool is_ordinary(const at::Tensor& tensor) {
  const c10::DispatchKeySet wrappers = c10::functorch_transforms_ks | c10::python_ks;
  return is_on_device(tensor) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.key_set().has_any(wrappers) && !tensor._fw_grad(0).defined();
}

bool are_ordinary_floats(at::TensorList tensors) {
  const auto fits = [&](const at::Tensor& x) { return is_ordinary(x) && x.dtype() == tensors[0].dtype(); };
  const auto transforms = c10::impl::tls_local_dispatch_key_set().included_;
  return !transforms.has(c10::DispatchKey::FuncTorchDynamicLayerBackMode) && std::ranges::all_of(tensors, fits) &&
         tensors[0].is_floating_point() && !c10::isFloat8Type(tensors[0].scalar_type());
}

bool is_traced() {
  using Key = c10::DispatchKey;
  const c10::DispatchKeySet keys = c10::impl::tls_local_dispatch_key_set().included_;
  return keys.has(Key::Python) || keys.has(Key::PreDispatch) || keys.has(Key::Functionalize) || keys.has(Key::Tracer);
}

bool needs_pieces(const Tensors& gradients) {
  return at::GradMode::is_enabled() || !std::ranges::all_of(gradients, is_ordinary);
}

Tensors differentiate(const std::function<Tensors(const Tensors&)>& pieces, Tensors inputs, const Tensors& gradients) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  const auto is_wanted = [](const at::Tensor& x) { return x.defined() && x.requires_grad(); };
  Tensors wanted;
  for (at::Tensor& input : inputs) {
    // An alias keeps apart inputs that are one tensor, or are computed from each other.
    if (is_wanted(input)) wanted.push_back(input = input.alias());
  }
  const Tensors found = torch::autograd::grad(pieces(inputs), wanted, gradients, std::nullopt, create_graph);
  auto next = found.begin();
  for (at::Tensor& input : inputs) input = is_wanted(input) ? *next++ : at::Tensor();
  return inputs;
}

}  // namespace tenun::bridge
