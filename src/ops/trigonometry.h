#pragma once

#include "ops/arithmetic.h"

/// Inverse trigonometric and hyperbolic functions of F32 and F64, in the notation of arithmetic.h. They are good to a
/// few units in the last place, and treat zeros, infinities and NaN as C does.
namespace tenun::ops {

Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(const Tensor& y, const Tensor& x);
Tensor hypot(const Tensor& a, const Tensor& b);

Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

}  // namespace tenun::ops
