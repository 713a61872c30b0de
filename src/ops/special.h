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

/// The sum of `(start + k) ^ -power` over all k from 0 on.
Tensor hurwitz_zeta(const Tensor& power, const Tensor& start);

/// The regularised incomplete gamma functions, which add up to 1.
struct GammaShares {
  Tensor lower;
  Tensor upper;
};

/// The work grows with the square root of `greatest_a`, which is from 0 to kMaxGammaShape and bounds `a`.
GammaShares incomplete_gamma(const Tensor& a, const Tensor& x, double greatest_a);
inline constexpr double kMaxGammaShape = 1000;

}  // namespace tenun::ops
