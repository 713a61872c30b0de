// Operators that only make or change a tensor's metadata. PyTorch builds all its other views from these.

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/shortcuts.h"
#include "frontend/torch/storage_variable.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

/// Lays `tensor` over its storage anew, and grows that if it must. No strides stand for the contiguous ones.
void lay_out(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  const size_t bytes = strides.empty() ? at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(), offset)
                                       : at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
  if (c10::multiply_integers(sizes) > 0 && bytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), bytes);
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_storage_offset(offset);
  if (strides.empty()) return impl.set_sizes_contiguous(sizes);
  impl.set_sizes_and_strides(sizes, strides);
}

void resize(Call& call) {
  const at::Tensor& self = call.tensor(0);
  const at::DimVector sizes = to_dims(call.integers(1));
  if (!self.sizes().equals(sizes)) lay_out(self, sizes, {}, self.storage_offset());
  if (call.has(2)) self.unsafeGetTensorImpl()->empty_tensor_restride(call[2].toMemoryFormat());
  call.give_ready(self);
}

void set_storage(Call& call) {
  at::Tensor self = call.tensor(0);
  const at::DimVector sizes = to_dims(call.integers(3));
  const at::DimVector strides = to_dims(call.integers(4));
  if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) throw UsageError("a stride is negative");
  at::native::checkSetStorage<int64_t>(self, call[1].toStorage(), call.integer(2), sizes,
                                       strides.empty() ? at::IntArrayRef() : at::IntArrayRef(strides));
  lay_out(self, sizes, strides, call.integer(2));
  call.give_ready(self);
}

void set_tensor(Call& call) {
  const at::Tensor& source = call.tensor(1);
  call.give_ready(call.tensor(0).set_(source.storage(), source.storage_offset(), source.sizes(), source.strides()));
}

void set_nothing(Call& call) { call.give_ready(call.tensor(0).set_(allocate(call.tensor(0).scalar_type(), {0}))); }

/// Assigning to `tensor.data` writes no variable, so a step that does is undone by assigning the old data again.
void keep_data_during_step(const at::Tensor& tensor) {
  if (!Recorder::is_in_step() || !has_variable(tensor)) return;
  const c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weak(tensor.getIntrusivePtr());
  Recorder::on_abandoned_step([weak, data = tensor.variable_data()] {
    if (auto alive = weak.lock()) at::Tensor(std::move(alive)).set_data(data);
  });
}

/// Outside a step, new data of the same form goes back to the old elements if it fails, as a write in place would.
void pass_on_history(const at::Tensor& tensor, const at::Tensor& data) {
  if (Recorder::is_in_step() || !has_variable(tensor) || !has_variable(data) || tensor.is_alias_of(data)) return;
  const bool lies_alike = tensor.sizes() == data.sizes() && tensor.strides() == data.strides() &&
                          tensor.storage_offset() == data.storage_offset() &&
                          tensor.storage().nbytes() == data.storage().nbytes();
  if (lies_alike && tensor.dtype() == data.dtype()) variable_of(data.storage()).succeed(variable_of(tensor.storage()));
}

/// PyTorch asks this just before it replaces a tensor's data, which it announces in no other way.
/// Lets `Module.to` replace a parameter's data in place, which keeps tied weights tied.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  keep_data_during_step(self);
  pass_on_history(self, from);
  const auto is_dense = [](const at::Tensor& tensor) {
    return (tensor.is_cpu() || is_on_device(tensor)) && tensor.layout() == at::kStrided && !tensor.is_quantized() &&
           !tensor.is_nested();
  };
  return (is_dense(self) && is_dense(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

/// A shortcut past two rounds of dispatch. Autograd detaches each gradient that it stores, and programs each result.
at::Tensor detach(const at::Tensor& self) {
  if (is_bare(self) && !self.is_inference() && !c10::InferenceMode::is_enabled() && !is_watched()) {
    const c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
    return at::Tensor(impl.shallow_copy_and_detach(impl.version_counter(), /*allow_tensor_metadata_change=*/false));
  }
  static const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::detach", "");
  torch::jit::Stack stack = {self};
  op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, stack);
  return std::move(stack.back()).toTensor();
}

const Operators kOperators = {
    {"resize_", resize},
    {"set_.source_Storage_storage_offset", set_storage},
    {"set_.source_Tensor", set_tensor},
    {"set_", set_nothing},
};

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("set_.source_Storage", [](at::Tensor& self, c10::Storage source) -> at::Tensor& {
    return at::native::set_(self, std::move(source));
  });
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
  library.impl("record_stream", [](at::Tensor& /*self*/, c10::Stream /*stream*/) {});
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("detach", TORCH_FN(detach));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

}  // namespace tenun::bridge
