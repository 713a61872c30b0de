// Frequent operators that PyTorch composes of several others, at a greater cost than that of recording them, have
// shortcuts. The common case of each records its nodes at once. All other cases are left to PyTorch, and so are its
// refusals.

#pragma once

#include <ATen/core/grad_mode.h>

#include "frontend/torch/errors.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/storage.h"

namespace tenun::bridge {

/// Whether a tensor is a dense one of this backend with elements, and no wrapper, subclass or lazy negation.
inline bool is_bare(const at::Tensor& tensor, c10::DispatchKey backend = c10::DispatchKey::PrivateUse1) {
  const c10::DispatchKeySet harmless =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  return tensor.defined() && tensor.key_set() - harmless == c10::DispatchKeySet(backend) &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() && tensor.numel() > 0;
}

/// Whether a dispatch mode, a tracer or a transform expects to see the pieces.
inline bool is_watched() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

inline bool needs_gradient(const at::Tensor& x) {
  return x.defined() && x.requires_grad() && at::GradMode::is_enabled();
}
inline bool has_tangent(const at::Tensor& x) { return x.defined() && x._fw_grad(/*level=*/0).defined(); }
inline bool is_differentiated(const at::Tensor& x) { return needs_gradient(x) || has_tangent(x); }

/// Runs `body` as the operator `name`, whose errors are PyTorch's.
template <typename Body>
auto run_as(std::string_view name, const at::Tensor& first_argument, const Body& body) {
  decltype(body()) result;
  const auto run = [&] {
    const OperatorScope scope(name);
    result = body();
  };
  with_torch_errors(run, [&] { return text("{}({}, ...): ", name, describe(first_argument)); });
  return result;
}

}  // namespace tenun::bridge
