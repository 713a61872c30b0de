// Special functions, and the parts of floats.

#include "ops/special.h"

#include <numbers>

#include "frontend/torch/elementwise.h"
#include "ops/pointwise.h"

namespace tenun::bridge {
namespace {

using enum Takes;
using X = const Operands&;

Tensor polygamma(X x) {
  if (x.call.integer(0) < 0 || x.call.integer(0) > ops::kMaxPolygammaOrder) throw Unsupported();
  return ops::polygamma(static_cast<int>(x.call.integer(0)), x[1]);
}

/// PyTorch has no kernels for half types of some functions.
const Tensor& in_full_precision(X x) { return is_half(x.promoted) ? throw Unsupported() : x[0]; }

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
    {"logaddexp", "xx", Floats, [](X x) { return ops::log_add_exp(x[0], x[1]); }},
    {"xlogy.Tensor", "xx", AsFloats, [](X x) { return ops::times_logarithm(x[0], ops::log(x[1]), x[1]); }},
    {"special_xlog1py", "xx", AsFloats, [](X x) { return ops::times_logarithm(x[0], ops::log1p(x[1]), x[1]); }},
    {"angle", "x", AsFloats, angle},
    {"nextafter", "xx", Floats, next_after},
}));

const Operators kOperators = {{"frexp.Tensor_out", frexp}};

}  // namespace
}  // namespace tenun::bridge
