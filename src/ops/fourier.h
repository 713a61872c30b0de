#pragma once

#include <span>

#include "ops/complex.h"

/// Discrete Fourier transforms of F32 and F64 along one dimension, of any length but zero. None divides by the length.
namespace tenun::ops {

/// The sign of the exponent.
enum class Direction : int8_t { Forward = -1, Inverse = 1 };

/// The first `bins` elements of the transform of `x`, which may be real.
Complex fourier(const Complex& x, int dim, Direction direction, int64_t bins);

/// The inverse transform, of the given `length`, of the Hermitian spectrum that begins with `half`. That is cut, or
/// padded with zeros, to `length / 2 + 1` bins.
Tensor real_signal(const Complex& half, int dim, int64_t length);

/// `count` values of the sum over k of `coefficients[k] * cos(2 pi k position / period)`.
Tensor cosine_window(DType dtype, int64_t count, int64_t period, std::span<const double> coefficients);

}  // namespace tenun::ops
