#pragma once

#include "ops/arithmetic.h"

/// Bessel functions of the order 0 or 1, for F32 and F64, in the notation of arithmetic.h. Those that oscillate are
/// good to a few units in the last place of their amplitude.
namespace tenun::ops {

/// Of the first and the second kind.
Tensor bessel_j(int order, const Tensor& x);
Tensor bessel_y(int order, const Tensor& x);
/// The modified functions. If `scaled`, the first is multiplied by `exp(-abs(x))`, and the second by `exp(x)`.
Tensor bessel_i(int order, const Tensor& x, bool scaled);
Tensor bessel_k(int order, const Tensor& x, bool scaled);
/// `sin(x) / x`, with its limits.
Tensor spherical_bessel_j0(const Tensor& x);
/// Airy's function Ai, a Bessel function of the order 1/3. It is NaN at both infinities, as in PyTorch.
Tensor airy_ai(const Tensor& x);

}  // namespace tenun::ops
