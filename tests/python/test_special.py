"""Inverse trigonometric, hyperbolic and special functions, over their whole range."""

import math

import pytest
import torch
from device_checks import assert_matches_cpu
from torch import special

import tenun

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, math.inf, -math.inf, math.nan]

FUNCTIONS = {
    **{name: getattr(torch, name) for name in ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]},
    **{name: getattr(special, name) for name in ["erfc", "erfcx", "erfinv", "ndtri", "gammaln", "digamma"]},
    **{name: getattr(special, name) for name in ["i0", "i0e", "i1", "i1e", "spherical_bessel_j0"]},
    **{name: getattr(special, name) for name in ["modified_bessel_k0", "scaled_modified_bessel_k1"]},
    "tetragamma": lambda x: torch.polygamma(2, x.abs().clamp(max=1e30)),
    "polygamma_of_negatives": lambda x: torch.polygamma(5, x.clamp(-20.25, 1e4)),
}
# These have zeros away from the origin, beside which only the absolute error is small.
CROSSING = {"gammaln", "digamma"}
# Where PyTorch is no measure, as it overflows early or magnifies a rounding.
UNRELIABLE = {
    "i0": lambda x: x.abs() > 88,
    "i1": lambda x: x.abs() > 88,
    "erfcx": lambda x: (x < -4) & (x.dtype == torch.float64),
    "digamma": lambda x: (x < 0) & (x.frac() < -0.9) & (x.dtype == torch.float64),
}


def arguments(dtype: torch.dtype) -> torch.Tensor:
    wide = torch.logspace(-30, 30, 241, dtype=torch.float64)
    near_one = 1 + torch.cat([wide[:120], -wide[:120]])
    dense = torch.linspace(0, 95, 1500, dtype=torch.float64)
    return torch.cat([wide, -wide, near_one, dense, -dense, torch.tensor(EDGES)]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_is_good_to_some_units_in_the_last_place(name, dtype):
    x, limits, fallbacks = arguments(dtype), torch.finfo(dtype), tenun.stats()["fallbacks"]
    if name in UNRELIABLE:
        x = x[~UNRELIABLE[name](x)]
    actual, expected = FUNCTIONS[name](x.to("tenun")).cpu(), FUNCTIONS[name](x.double()).to(dtype)
    tolerance = (64 if name in CROSSING else 16) * limits.eps
    absolute = tolerance if name in CROSSING else limits.tiny
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=absolute, equal_nan=True)
    assert tenun.stats()["fallbacks"] == fallbacks


def assert_near_float64(function, *operands, rtol, atol):
    fallbacks = tenun.stats()["fallbacks"]
    actual = function(*[x.to("tenun") for x in operands]).cpu()
    expected = function(*[x.double() for x in operands]).to(actual.dtype)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    assert tenun.stats()["fallbacks"] == fallbacks


@pytest.mark.parametrize("name", ["bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1"])
def test_bessel_functions_that_oscillate(name):
    x = arguments(torch.float32)
    assert_near_float64(getattr(special, name), x, rtol=1e-6, atol=1e-6)


def test_bessel_functions_keep_their_wronskian_in_float64():
    x = torch.linspace(0.01, 95, 1500, dtype=torch.float64).to("tenun")
    wronskian = special.bessel_j1(x) * special.bessel_y0(x) - special.bessel_j0(x) * special.bessel_y1(x)
    torch.testing.assert_close(wronskian.cpu(), 2 / (math.pi * x.cpu()), rtol=1e-14, atol=0)


@pytest.mark.parametrize("name", [name for name in dir(special) if "_polynomial_" in name])
def test_orthogonal_polynomials(name):
    x = torch.tensor([-2.5, -1, -0.6, 0, 0.3, 1, 1.2, math.nan], dtype=torch.float64)
    degrees = torch.tensor([-2, -0.5, 0, 1, 1.9, 2, 7, 8, 13], dtype=torch.float64)
    assert_matches_cpu(getattr(special, name), x[:, None], degrees)


def test_a_polynomial_takes_numbers_and_leaves_a_high_degree_to_the_fallback(recwarn):
    x = torch.linspace(-1, 1, 9)
    assert_matches_cpu(
        lambda x: [special.legendre_polynomial_p(x, 8), special.chebyshev_polynomial_u(0.3, x.long())], x
    )
    assert_matches_cpu(lambda x: special.chebyshev_polynomial_t(x, 10**6), x, falls_back=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_hurwitz_zeta(dtype):
    powers = torch.tensor([0.5, 1, 1.001, 1.5, 2, 3, 4, 7.5, 20, 60, 1e9, math.nan], dtype=dtype)
    starts = torch.tensor([-20.3, -3, -0.25, 0, 1e-3, 0.7, 1, 4, 30, 1e4, 1e12, math.nan], dtype=dtype)
    limits = torch.finfo(dtype)
    assert_near_float64(special.zeta, powers[:-2, None], starts, rtol=128 * limits.eps, atol=limits.tiny)
    assert_near_float64(special.zeta, powers[-2:, None], starts[5:8], rtol=0, atol=0)


@pytest.mark.parametrize("function", [torch.igamma, torch.igammac])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-5), (torch.float64, 1e-8)])
def test_incomplete_gamma_functions_are_relatively_right_in_their_tails(function, dtype, tolerance):
    a = torch.tensor([-1, 0, 1e-6, 0.01, 0.49, 0.5, 1, 2.5, 9.9, 10, 47, 300, 1000], dtype=dtype)[:, None]
    edges = torch.tensor([*EDGES, 1e-20, 1.2, 30], dtype=dtype).expand(len(a), -1)
    x = torch.cat([edges, (a + 1) * torch.tensor([0.8, 0.97, 0.9999, 1, 1.05, 1.3], dtype=dtype)], 1)
    assert_near_float64(function, a, x, rtol=tolerance, atol=torch.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_functions_of_two_at_every_pair_of_edges(dtype):
    def functions(a, b):
        return [
            function(a, b) for function in (torch.atan2, torch.hypot, torch.logaddexp, torch.xlogy, special.xlog1py)
        ]

    edges = torch.tensor([*EDGES, 1e30, -1e-30], dtype=dtype)
    assert_matches_cpu(functions, edges[:, None], edges)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_the_parts_of_floats_are_exact(dtype):
    limits = torch.finfo(dtype)
    x = torch.tensor([*EDGES, limits.max, limits.tiny, -limits.tiny * limits.eps, 0.3], dtype=dtype)

    def parts(x):
        return *x.frexp(), x[:, None].nextafter(x)

    torch.testing.assert_close([y.cpu() for y in parts(x.to("tenun"))], parts(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_airy_ai(dtype):
    special = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 110, 1e30], dtype=dtype)
    assert_matches_cpu(torch.special.airy_ai, torch.cat([torch.linspace(-15, 15, 601, dtype=dtype), special]))
