// Special functions, and the parts of floats.

#include "ops/special.h"

#include <numbers>

#include "frontend/torch/elementwise.h"
#include "frontend/torch/numbers.h"
#include "ops/bessel.h"
#include "ops/pointwise.h"
#include "ops/polynomials.h"

namespace tenun::bridge {
namespace {

using enum Takes;
using enum ops::Polynomials;
using X = const Operands&;

Tensor polygamma(X x) {
  if (x.call.integer(0) < 0 || x.call.integer(0) > ops::kMaxPolygammaOrder) throw Unsupported();
  return ops::polygamma(static_cast<int>(x.call.integer(0)), x[1]);
}

/// PyTorch has no kernels for half types of some functions.
const Tensor& in_full_precision(X x) { return is_half(x.promoted) ? throw Unsupported() : x[0]; }

/// The greatest element of an argument, or zero if that is greater. Throws Unsupported unless it is within `limit`.
double bound_of(X x, size_t position, double limit) {
  const at::Tensor& tensor = x.call.tensor(position);
  const double greatest = is_host_scalar(tensor) ? tensor.item<double>() : read_greatest(x[position]);
  if (!(greatest <= limit)) throw Unsupported();
  return std::max(greatest, 0.0);
}

/// A shifted polynomial takes the interval from 0 to 1 for that from -1 to 1.
template <ops::Polynomials kFamily, bool kIsShifted = false>
Tensor polynomial(X x) {
  using namespace ops;
  const Tensor point = kIsShifted ? in_full_precision(x) * 2 - 1 : in_full_precision(x);
  const auto degree = static_cast<int>(std::ceil(bound_of(x, 1, kMaxPolynomialDegree)));
  return orthogonal_polynomial(kFamily, point, x[1], degree);
}

ops::GammaShares incomplete_gamma(X x) {
  return ops::incomplete_gamma(x[0], x[1], bound_of(x, 0, ops::kMaxGammaShape));
}

Tensor angle(X x) {
  const Tensor zero = ops::constant(x[0], 0);
  const Tensor half_turn = ops::where(ops::binary(Op::Lt, x[0], zero), ops::constant(x[0], std::numbers::pi), zero);
  return ops::where(ops::is_nan(x[0]), x[0], half_turn);
}

Tensor next_after(X x) { return ops::next_after(ops::cast(x[0], x.promoted), ops::cast(x[1], x.promoted)); }

void frexp(Call& call) {
  const Tensor x = call.value(0);
  if (!is_float(x.dtype())) throw Unsupported();
  const auto [fraction, exponent] = ops::split_exponent(ops::widen(x));
  call.give_like(ops::cast(fraction, x.dtype()), call.tensor(0));
  call.give_like(exponent, call.tensor(0));
}

const Operators kElementwise(elementwise_operators({
    {"erfc", "x", AsFloats, [](X x) { return ops::erfc(x[0]); }},
    {"erfinv", "x", AsFloats, [](X x) { return ops::erfinv(x[0]); }},
    {"special_erfcx", "x", AsFloats, [](X x) { return ops::erfcx(in_full_precision(x)); }},
    {"special_ndtri", "x", AsFloats, [](X x) { return ops::normal_quantile(in_full_precision(x)); }},
    {"lgamma", "x", AsFloats, [](X x) { return ops::lgamma(x[0]); }},
    {"digamma", "x", AsFloats, [](X x) { return ops::polygamma(0, x[0]); }},
    {"polygamma", "-x", AsFloats, polygamma},
    {"i0", "x", AsFloats, [](X x) { return ops::bessel_i(0, x[0], false); }},
    {"special_i0e", "x", AsFloats, [](X x) { return ops::bessel_i(0, x[0], true); }},
    {"special_i1", "x", AsFloats, [](X x) { return ops::bessel_i(1, x[0], false); }},
    {"special_i1e", "x", AsFloats, [](X x) { return ops::bessel_i(1, x[0], true); }},
    {"special_modified_bessel_i0", "x", AsFloats, [](X x) { return ops::bessel_i(0, in_full_precision(x), false); }},
    {"special_modified_bessel_i1", "x", AsFloats, [](X x) { return ops::bessel_i(1, in_full_precision(x), false); }},
    {"special_modified_bessel_k0", "x", AsFloats, [](X x) { return ops::bessel_k(0, in_full_precision(x), false); }},
    {"special_modified_bessel_k1", "x", AsFloats, [](X x) { return ops::bessel_k(1, in_full_precision(x), false); }},
    {"special_scaled_modified_bessel_k0", "x", AsFloats,
     [](X x) { return ops::bessel_k(0, in_full_precision(x), true); }},
    {"special_scaled_modified_bessel_k1", "x", AsFloats,
     [](X x) { return ops::bessel_k(1, in_full_precision(x), true); }},
    {"special_bessel_j0", "x", AsFloats, [](X x) { return ops::bessel_j(0, in_full_precision(x)); }},
    {"special_bessel_j1", "x", AsFloats, [](X x) { return ops::bessel_j(1, in_full_precision(x)); }},
    {"special_bessel_y0", "x", AsFloats, [](X x) { return ops::bessel_y(0, in_full_precision(x)); }},
    {"special_bessel_y1", "x", AsFloats, [](X x) { return ops::bessel_y(1, in_full_precision(x)); }},
    {"special_spherical_bessel_j0", "x", AsFloats, [](X x) { return ops::spherical_bessel_j0(in_full_precision(x)); }},
    {"special_airy_ai", "x", AsFloats, [](X x) { return ops::airy_ai(in_full_precision(x)); }},
    {"special_zeta", "xx", AsFloats, [](X x) { return ops::hurwitz_zeta(in_full_precision(x), x[1]); }},
    {"igamma", "xx", Floats, [](X x) { return incomplete_gamma(x).lower; }},
    {"igammac", "xx", Floats, [](X x) { return incomplete_gamma(x).upper; }},
    {"special_chebyshev_polynomial_t", "xx", AsFloats, polynomial<ChebyshevT>},
    {"special_chebyshev_polynomial_u", "xx", AsFloats, polynomial<ChebyshevU>},
    {"special_chebyshev_polynomial_v", "xx", AsFloats, polynomial<ChebyshevV>},
    {"special_chebyshev_polynomial_w", "xx", AsFloats, polynomial<ChebyshevW>},
    {"special_shifted_chebyshev_polynomial_t", "xx", AsFloats, polynomial<ChebyshevT, true>},
    {"special_shifted_chebyshev_polynomial_u", "xx", AsFloats, polynomial<ChebyshevU, true>},
    {"special_shifted_chebyshev_polynomial_v", "xx", AsFloats, polynomial<ChebyshevV, true>},
    {"special_shifted_chebyshev_polynomial_w", "xx", AsFloats, polynomial<ChebyshevW, true>},
    {"special_hermite_polynomial_h", "xx", AsFloats, polynomial<HermiteH>},
    {"special_hermite_polynomial_he", "xx", AsFloats, polynomial<HermiteHe>},
    {"special_laguerre_polynomial_l", "xx", AsFloats, polynomial<Laguerre>},
    {"special_legendre_polynomial_p", "xx", AsFloats, polynomial<Legendre>},
    {"logaddexp", "xx", Floats, [](X x) { return ops::log_add_exp(x[0], x[1]); }},
    {"xlogy.Tensor", "xx", AsFloats, [](X x) { return ops::times_logarithm(x[0], ops::log(x[1]), x[1]); }},
    {"special_xlog1py", "xx", AsFloats, [](X x) { return ops::times_logarithm(x[0], ops::log1p(x[1]), x[1]); }},
    {"angle", "x", AsFloats, angle},
    {"nextafter", "xx", Floats, next_after},
}));

const Operators kOperators = {{"frexp.Tensor_out", frexp}};

}  // namespace
}  // namespace tenun::bridge
