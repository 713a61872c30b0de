// Frequent operators that PyTorch composes of several others, at a greater cost than that of recording them. The common
// case of each records its nodes at once. All other cases are left to PyTorch, and so are its refusals.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/linear_native.h>
#include <torch/library.h>

#include <algorithm>

#include "frontend/torch/errors.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/storage.h"
#include "ops/matmul.h"

namespace tenun::bridge {
namespace {

/// Whether a tensor is a dense one of this backend with elements, and no wrapper, subclass or lazy negation.
bool is_bare(const at::Tensor& tensor, c10::DispatchKey backend) {
  const c10::DispatchKeySet harmless =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  return tensor.defined() && tensor.key_set() - harmless == c10::DispatchKeySet(backend) && tensor.numel() > 0;
}

/// Whether a dispatch mode or a transform expects to see the pieces.
bool is_watched() { return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_); }

template <typename Body>
at::Tensor run_as(std::string_view name, const at::Tensor& first_argument, const Body& body) {
  at::Tensor result;
  const auto run = [&] {
    const OperatorScope scope(name);
    result = body();
  };
  with_torch_errors(run, [&] { return text("{}({}, ...): ", name, describe(first_argument)); });
  return result;
}

bool is_plain_inference(const at::Tensor& input, const at::Tensor& weight, const at::Tensor* bias) {
  const auto fits = [&](const at::Tensor& tensor) {
    if (!is_bare(tensor, c10::DispatchKey::PrivateUse1) || tensor.dtype() != input.dtype()) return false;
    const bool needs_gradient = tensor.requires_grad() && at::GradMode::is_enabled();
    return !needs_gradient && !tensor._fw_grad(0).defined();
  };
  if (!fits(input) || !fits(weight) || (bias != nullptr && !fits(*bias)) || is_watched()) return false;
  const at::ScalarType type = input.scalar_type();
  const bool is_native_float = type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
  return is_native_float && input.dim() > 0 && input.is_contiguous() && weight.dim() == 2 &&
         input.size(-1) == weight.size(1) && (bias == nullptr || bias->sizes() == weight.sizes().slice(0, 1));
}

at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& given_bias) {
  const at::Tensor* bias = given_bias && given_bias->defined() ? &*given_bias : nullptr;
  if (!is_plain_inference(input, weight, bias)) return at::native::linear(input, weight, given_bias);
  return run_as("linear", input, [&] {
    const int64_t depth = weight.size(1);
    const int64_t count = input.numel() / depth;
    at::DimVector sizes(input.sizes());
    sizes.pop_back();
    // A matmul is fastest with all its rows along one dimension.
    const bool is_flat = count == 1 || std::ranges::count(sizes, count) > 0;
    const Tensor rows = is_flat ? read(input) : read_strided(input, {count, depth}, {depth, 1});
    sizes.push_back(weight.size(0));
    return wrap_reshaped(ops::linear(rows, read(weight), bias == nullptr ? Tensor() : read(*bias)), sizes);
  });
}

at::Tensor to_copy(const at::Tensor& self, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                   std::optional<at::Device> device, std::optional<bool> pins, bool non_blocking,
                   std::optional<at::MemoryFormat> format) {
  const bool only_moves = device && dtype.value_or(self.scalar_type()) == self.scalar_type() &&
                          layout.value_or(at::kStrided) == at::kStrided && !pins.value_or(false) && !non_blocking &&
                          format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve;
  if (only_moves && device->is_privateuseone() && is_bare(self, c10::DispatchKey::CPU) && self.is_contiguous()) {
    check_device(*device);
    return run_as("copy_", self, [&] {
      at::Tensor result = allocate(self.scalar_type(), self.sizes(), self.strides());
      upload(result, self);
      return result;
    });
  }
  const bool downloads = only_moves && device->is_cpu() && is_bare(self, c10::DispatchKey::PrivateUse1);
  if (downloads && self.is_contiguous() && self.storage_offset() == 0 && self.nbytes() == self.storage().nbytes()) {
    at::Tensor host = run_as("copy_", self, [&] { return download(self); });
    return host.storage().nbytes() == host.nbytes() ? host : host.clone();
  }
  return at::native::_to_copy(self, dtype, layout, device, pins, non_blocking, format);
}

// Inference mode skips the first key.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { library.impl("linear", TORCH_FN(linear)); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("linear", TORCH_FN(linear));
  library.impl("_to_copy", TORCH_FN(to_copy));
}

}  // namespace
}  // namespace tenun::bridge
