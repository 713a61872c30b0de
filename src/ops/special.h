#pragma once

#include "ops/arithmetic.h"

/// The special functions that probability distributions need, for F32 and F64, in the notation of arithmetic.h.
namespace tenun::ops {

Tensor erfc(const Tensor& x);
/// `exp(x * x) * erfc(x)`
Tensor erfcx(const Tensor& x);
Tensor erfinv(const Tensor& x);
/// The point below which a standard normal variable falls with the probability `p`.
Tensor normal_quantile(const Tensor& p);

/// The logarithm of the gamma function's magnitude.
Tensor lgamma(const Tensor& x);
/// Derivative number `order + 1` of `lgamma`, for an order from 0 to kMaxPolygammaOrder.
Tensor polygamma(int order, const Tensor& x);
inline constexpr int kMaxPolygammaOrder = 16;

/// The modified Bessel function of the first kind and of the order 0 or 1, times `exp(-abs(x))` if `scaled`.
Tensor bessel_i(int order, const Tensor& x, bool scaled);

}  // namespace tenun::ops
