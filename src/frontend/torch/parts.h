#pragma once

#include "frontend/torch/storage.h"
#include "ops/complex.h"

/// How complex tensors hold Tenun's values. The storage holds a real value, in which each element's two parts follow
/// each other, so `view_as_real` and `view_as_complex` are views like any other.
namespace tenun::bridge {

using ops::Complex;

/// The type of the parts of complex64 or complex128. Throws Unsupported for any other type.
DType part_type(at::ScalarType type);

enum class Part : uint8_t { Real, Imaginary };

/// A real view of one part of a complex tensor on any device.
at::Tensor part_of(const at::Tensor& tensor, Part part);

/// As `read`, for real and complex tensors, and with their lazy conjugation and negation applied.
Complex read_parts(const at::Tensor& tensor);
/// As `write`, for real and complex tensors, lazily conjugated and negated or not. It converts as `copy_` does.
void write_parts(const at::Tensor& tensor, const Complex& value);
/// As `wrap`. The tensor is complex if `value` has an imaginary part.
at::Tensor wrap_parts(const Complex& value, at::IntArrayRef strides = {});

/// A user's number as an element with both parts of `dtype`. Throws Unsupported if it overflows.
Complex complex_parameter(const at::Scalar& number, DType dtype);

}  // namespace tenun::bridge
