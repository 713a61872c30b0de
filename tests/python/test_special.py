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
    **{name: getattr(special, name) for name in ["i0", "i0e", "i1", "i1e"]},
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
