#pragma once

#include "ops/complex.h"

/// The elementary functions of complex numbers with both parts, in F32 or F64. Branch cuts, on which the sign of a zero
/// chooses the side, infinities and NaN are as in Annex G of the C standard.
namespace tenun::ops {

Complex sqrt(const Complex& z);
Complex exp(const Complex& z);
Complex expm1(const Complex& z);
Complex log(const Complex& z);
Complex log1p(const Complex& z);
Complex power(const Complex& base, const Complex& exponent);
/// `z` over its magnitude, or zero.
Complex sign(const Complex& z);

Complex sin(const Complex& z);
Complex cos(const Complex& z);
Complex tan(const Complex& z);
Complex asin(const Complex& z);
Complex acos(const Complex& z);
Complex atan(const Complex& z);

Complex sinh(const Complex& z);
Complex cosh(const Complex& z);
Complex tanh(const Complex& z);
Complex asinh(const Complex& z);
Complex acosh(const Complex& z);
Complex atanh(const Complex& z);

/// The number with this magnitude and angle.
Complex polar(const Tensor& magnitude, const Tensor& angle);

}  // namespace tenun::ops
