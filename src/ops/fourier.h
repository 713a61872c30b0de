#pragma once

#include <span>

#include "record/tensor.h"

namespace tenun::ops {

/// Two F32 or F64 values of one shape. The imaginary part may be absent from an argument.
struct Complex {
  Tensor real;
  Tensor imaginary;
};

/// The discrete Fourier transform along the last dimension, by matrix products. The inverse divides by the length.
/// Throws UsageError if that has a prime factor above 8,192.
Complex fourier(const Complex& x, bool inverse);

/// `count` values of the sum over k of `coefficients[k] * cos(2 pi k position / period)`.
Tensor cosine_window(DType dtype, int64_t count, int64_t period, std::span<const double> coefficients);

}  // namespace tenun::ops
