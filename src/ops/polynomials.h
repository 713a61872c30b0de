#pragma once

#include "ops/arithmetic.h"

namespace tenun::ops {

/// Chebyshev's polynomials of the four kinds, the physicists' and the probabilists' Hermite polynomials, and the
/// others.
enum class Polynomials : uint8_t {
  ChebyshevT,
  ChebyshevU,
  ChebyshevV,
  ChebyshevW,
  HermiteH,
  HermiteHe,
  Laguerre,
  Legendre
};

/// The work grows with the degree, and so does the rounding near the ends of the interval.
inline constexpr int kMaxPolynomialDegree = 64;

/// The polynomial of each `degree` at `x`, for F32 and F64, in the notation of arithmetic.h. A degree is rounded toward
/// zero and is then at most `greatest_degree`. A negative one gives zero.
Tensor orthogonal_polynomial(Polynomials family, const Tensor& x, const Tensor& degree, int greatest_degree);

}  // namespace tenun::ops
