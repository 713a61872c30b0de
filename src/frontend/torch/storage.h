#pragma once

#include <ATen/core/Tensor.h>

#include "record/tensor.h"

/// How PyTorch's tensors hold Tenun's values. A storage holds one value, whose row-major order is that of the storage's
/// elements. A tensor is a view of that value, and a write gives the storage a new one.
namespace tenun::bridge {

inline const c10::Device kDevice(c10::kPrivateUse1, 0);
inline bool is_on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.is_privateuseone(); }
inline void check_device(c10::Device device) {
  TORCH_CHECK(device.index() <= 0, "there is no device ", device, ", only ", kDevice);
}

/// Thrown, before anything is written, for a type or an option that has no native implementation. The call then runs on
/// PyTorch's CPU kernels, which either compute it or refuse it in their own words.
struct Unsupported : std::exception {
  const char* what() const noexcept override { return "tenun does not support this type or option"; }
};

/// Throws Unsupported for the types that the core lacks, which storages hold as plain bytes.
DType to_dtype(at::ScalarType type);
at::ScalarType to_scalar_type(DType dtype);

inline at::DimVector to_dims(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }
inline bool has_shape(const at::Tensor& tensor, const Shape& shape) {
  return std::equal(shape.begin(), shape.end(), tensor.sizes().begin(), tensor.sizes().end());
}

/// "f32[2,3]", followed by the tensor's device if that is another one.
std::string describe(const at::Tensor& tensor);

/// Keeps the bytes that fit.
void resize_storage(const c10::Storage& storage, size_t bytes);

/// A tensor that reads as zeros until it is written. No strides stand for the contiguous ones.
at::Tensor allocate(at::ScalarType type, at::IntArrayRef sizes, at::IntArrayRef strides = {});
/// A new tensor that holds `value`.
at::Tensor wrap(const Tensor& value, at::IntArrayRef strides = {});
/// A new contiguous tensor with the elements of `value`, which are as many as `sizes` ask for.
at::Tensor wrap_reshaped(const Tensor& value, at::IntArrayRef sizes);

/// The elements of a tensor on the device, whatever its strides and offset. No value for an undefined tensor.
Tensor read(const at::Tensor& tensor);
/// Those of `tensor.as_strided(sizes, strides)`, for a tensor on the device that is neither empty nor negated.
Tensor read_strided(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides);
/// Replaces the elements of `tensor` with `value`, which has its type and shape.
void write(const at::Tensor& tensor, Tensor value);
/// The same for a running statistic of a forward pass, which an error in that training step undoes.
void write_statistic(const at::Tensor& tensor, Tensor value);
/// Has the last operator count as the write of a statistic, if it wrote an int64 scalar. A batch norm layer counts its
/// batches so, just before it calls its own operator.
void claim_batch_counter();
/// Makes `to` a copy of `from` at no cost, if both lay the same elements over their whole storages.
bool try_share(const at::Tensor& to, const at::Tensor& from);

/// A CPU tensor with the same elements and strides, for any type. Runs the pending graph if it has to.
at::Tensor download(const at::Tensor& tensor);
/// The same for a caller that only reads it. Where the device's memory is the host's, a large one is not copied.
at::Tensor share(const at::Tensor& tensor);
/// A tensor on the device with the elements of the dense CPU tensor `host`, and its strides. Where the device's memory
/// is the host's, it takes over a large storage that nothing else holds, and the caller must not use `host` again.
at::Tensor adopt(const at::Tensor& host);
/// Replaces the elements of `tensor` with those of the CPU tensor `host`, converted and broadcast as `copy_` does.
void upload(const at::Tensor& tensor, const at::Tensor& host);
/// The elements of a CPU tensor as a value.
Tensor upload(const at::Tensor& host);

}  // namespace tenun::bridge
