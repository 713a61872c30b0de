// Each family's three-term recurrence runs up to the greatest degree, and each element keeps the value at its own.

#include "ops/polynomials.h"

#include <utility>

#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

using enum Polynomials;

Tensor of_first_degree(Polynomials family, const Tensor& x) {
  switch (family) {
    case ChebyshevU:
    case HermiteH: return x * 2;
    case ChebyshevV: return x * 2 - 1;
    case ChebyshevW: return x * 2 + 1;
    case Laguerre: return 1.0 - x;
    default: return x;
  }
}

/// The value for the degree `k + 1`, from those for `k` and `k - 1`.
Tensor of_next_degree(Polynomials family, const Tensor& x, double k, const Tensor& last, const Tensor& before) {
  switch (family) {
    case HermiteH: return x * 2 * last - before * (2 * k);
    case HermiteHe: return x * last - before * k;
    case Laguerre: return ((1.0 - x + 2 * k) * last - before * k) / (k + 1);
    case Legendre: return (x * (2 * k + 1) * last - before * k) / (k + 1);
    default: return x * 2 * last - before;
  }
}

}  // namespace

Tensor orthogonal_polynomial(Polynomials family, const Tensor& x, const Tensor& degree, int greatest_degree) {
  // Neighbouring degrees share a kernel.
  constexpr int kDegreesAtOnce = 4;
  const int64_t count = (greatest_degree / kDegreesAtOnce + 1) * int64_t{kDegreesAtOnce};
  Tensor before = constant(x, 1);
  Tensor last = of_first_degree(family, x);
  Tensor result = cast(degree > constant(x, -1), x.dtype());
  for (int k = 1; k < count; ++k) {
    result = where(degree >= constant(x, k), last, result);
    before = std::exchange(last, of_next_degree(family, x, k, last, before));
  }
  return result;
}

}  // namespace tenun::ops
