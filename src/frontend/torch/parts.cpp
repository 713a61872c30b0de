#include "frontend/torch/parts.h"

#include "frontend/torch/numbers.h"
#include "ops/pointwise.h"

namespace tenun::bridge {
namespace {

/// A real view of a complex tensor's storage, without its lazy flags. The parts `first` .. `first + count - 1` lie
/// along a new last dimension, unless there is only one.
at::Tensor real_view(const at::Tensor& tensor, int64_t first, int64_t count) {
  at::DimVector sizes(tensor.sizes());
  at::DimVector strides(tensor.strides());
  for (int64_t& stride : strides) stride *= 2;
  if (count > 1) {
    sizes.push_back(count);
    strides.push_back(1);
  }
  const c10::DispatchKeySet backend(tensor.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1);
  const caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(c10::toRealValueType(tensor.scalar_type()));
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(tensor.storage()), backend, type);
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, 2 * tensor.storage_offset() + first);
  return view;
}

/// The elements as they are stored: with two parts each if they are complex, and neither conjugated nor negated.
at::Tensor as_stored(const at::Tensor& tensor) {
  if (tensor.is_complex()) return real_view(tensor, 0, 2);
  if (!tensor.is_neg()) return tensor;
  at::Tensor plain = tensor.tensor_data();
  plain._set_neg(false);
  return plain;
}

/// Turns stored elements into the tensor's, or back.
Complex apply_flags(const at::Tensor& tensor, const Complex& value) {
  if (!tensor.is_conj() && !tensor.is_neg()) return value;
  Complex wide = ops::cast(value, arithmetic_type(value.dtype()));
  if (tensor.is_conj()) wide = ops::conjugate(wide);
  return ops::cast(tensor.is_neg() ? -wide : wide, value.dtype());
}

}  // namespace

DType part_type(at::ScalarType type) {
  if (type != at::kComplexFloat && type != at::kComplexDouble) throw Unsupported();
  return to_dtype(c10::toRealValueType(type));
}

at::Tensor part_of(const at::Tensor& tensor, Part part) {
  const bool is_imaginary = part == Part::Imaginary;
  at::Tensor view = real_view(tensor, is_imaginary ? 1 : 0, 1);
  view._set_neg(tensor.is_neg() != (is_imaginary && tensor.is_conj()));
  return view;
}

Complex read_parts(const at::Tensor& tensor) {
  const Tensor stored = read(as_stored(tensor));
  return apply_flags(tensor, tensor.is_complex() ? ops::deinterleave(stored) : Complex{stored});
}

void write_parts(const at::Tensor& tensor, const Complex& value) {
  const at::Tensor stored = as_stored(tensor);
  const DType dtype = to_dtype(stored.scalar_type());
  if (dtype == DType::Bool) return write(stored, ops::is_nonzero(ops::cast(value, arithmetic_type(value.dtype()))));
  if (!tensor.is_complex()) return write(stored, apply_flags(tensor, {prim::cast(value.real, dtype)}).real);
  write(stored, ops::interleave(apply_flags(tensor, ops::with_imaginary(ops::cast(value, dtype)))));
}

at::Tensor wrap_parts(const Complex& value, at::IntArrayRef strides) {
  if (!value.imaginary) return wrap(value.real, strides);
  at::Tensor tensor = allocate(c10::toComplexType(to_scalar_type(value.dtype())), to_dims(value.shape()), strides);
  write_parts(tensor, value);
  return tensor;
}

Complex complex_parameter(const at::Scalar& number, DType dtype) {
  const c10::complex<double> parts = number.toComplexDouble();
  return {prim::parameter(to_element(parts.real(), dtype)), prim::parameter(to_element(parts.imag(), dtype))};
}

}  // namespace tenun::bridge
