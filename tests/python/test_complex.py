"""Complex numbers, which the device holds as pairs of reals."""

import itertools
import math

import numpy as np
import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample

import tenun

TYPES = [torch.complex64, torch.complex128]


def numbers(*shape, dtype=torch.complex128, seed=0):
    return torch.view_as_complex(sample(*shape, 2, dtype=dtype.to_real(), seed=seed) / 3)


def edges(dtype):
    limits = torch.finfo(dtype)
    sizes = [0, limits.tiny * 4, 1e-10, 1e-3, 0.5, 1, 1.5, 25, 89, 1e10, limits.max, math.inf]
    parts = [*sizes, *(-size for size in sizes), -0.0, math.nan]
    return torch.view_as_complex(torch.tensor(list(itertools.product(parts, parts)), dtype=dtype.to_real()))


def assert_parts_agree(actual, expected, arguments):
    """Infinities and NaN are the same, and each finite part is good to a few roundings of the whole."""
    limits = torch.finfo(actual.dtype)
    pairs = [torch.view_as_real(z.to(actual.dtype).cdouble()) for z in (actual, expected)]
    size = pairs[1].nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
    is_close = (pairs[0] - pairs[1]).abs() <= 8 * limits.eps * size + limits.tiny
    agrees = (is_close | (pairs[0] == pairs[1]) | (pairs[0].isnan() & pairs[1].isnan())).all(-1)
    assert agrees.all(), list(zip(*(z[~agrees].tolist() for z in (arguments, actual, expected)), strict=True))[:8]


FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh abs angle"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_have_the_edges_and_branch_cuts_of_c(name, dtype):
    z, fallbacks = edges(dtype), tenun.stats()["fallbacks"]
    with np.errstate(all="ignore"):
        expected = torch.from_numpy(getattr(np, name)(z.cdouble().numpy()))
    actual = getattr(torch, name)(z.to("tenun")).cpu()
    # Where one part is NaN, C leaves the sign of the other open.
    is_open = expected.isnan()
    unsigned = [
        torch.where(is_open, torch.complex(x.real.abs(), x.imag.abs()), x) if x.is_complex() else x
        for x in (actual, expected)
    ]
    assert_parts_agree(*unsigned, z)
    assert tenun.stats()["fallbacks"] == fallbacks


@pytest.mark.parametrize("dtype", TYPES)
def test_quotients_overflow_only_where_they_must(dtype):
    huge, tiny = torch.finfo(dtype).max, torch.finfo(dtype).tiny * 4
    cases = [
        (complex(huge, huge), complex(huge, huge), 1),
        (complex(huge, huge), 1 + 1j, huge),
        (complex(huge, huge), 2j, complex(huge / 2, -huge / 2)),
        (complex(tiny, tiny), complex(tiny, -tiny), 1j),
        (1 - 2j, 0, complex(math.inf, -math.inf)),
        (0, 0, complex(math.nan, math.nan)),
        (1 + 1j, math.inf, 0),
    ]
    a, b, expected = (torch.tensor(column, dtype=dtype) for column in zip(*cases, strict=True))
    assert_parts_agree((a.to("tenun") / b.to("tenun")).cpu(), expected, a)


def test_small_arguments_keep_their_digits():
    z = numbers(50, dtype=torch.complex64) * 1e-6
    for function in (torch.log1p, torch.expm1):
        assert_parts_agree(function(z.to("tenun")).cpu(), function(z.cdouble()), z)


def write_through_views(z, w):
    z = z.clone()
    z.real[0] = 3
    z.imag.mul_(2)
    z.conj()[1] = w[2]
    z[:, 1] *= 1j
    z[2, 2:] = 4 - 1j
    return z


CALLS = {
    "arithmetic": lambda z, w: (z * w - 2j) / (w + 3) + torch.add(z, w.real, alpha=1j) - z**2 + 2**w,
    "powers": lambda z, w: [z**w, z**-0.5, z.rsqrt(), z.sgn(), z.sigmoid(), z.exp2(), z.log10(), z.tanh()],
    "lerp": lambda z, w: [torch.lerp(z, w, z), torch.addcmul(z, z, w, value=2j), torch.addcdiv(z, z, w)],
    "flags": lambda z, w: [z.conj() * w, z.conj().imag * 2, z.conj().resolve_conj(), z.conj_physical(), z.mH @ w],
    "parts": lambda z, w: [torch.polar(z.abs(), w.angle()), torch.complex(z.imag, w.real[0]), z.real.cdouble()],
    "pairs": lambda z, w: torch.view_as_complex(torch.view_as_real(z).flip(-1)) * w,
    "writes": write_through_views,
    "movement": lambda z, w: [torch.cat([z, w.real]), z.flip(0), z.roll(1, 1), z.tril(), z.t().contiguous()],
    "indexing": lambda z, w: [
        z[[2, 0]],
        z[w.real > 0],
        z.index_add(0, w.real.argmax(1) % 3, w),
        z.where(w.real > 0, 1j),
    ],
    "reductions": lambda z, w: [z.sum(), z.mean(0), z.prod(1), z.prod(), z.cumsum(1), z.norm(), z.var(0), w.std()],
    "running_product": lambda z, w: z.cumprod(1),
    "products": lambda z, w: [torch.vdot(z[0], w[1]), z @ w[0], torch.addmm(z[:, :3], z, w.t(), beta=1j, alpha=2)],
    "decomposed": lambda z, w: [z.trace(), torch.linalg.cross(z[:, :3], w[:, 1:])],
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_are_the_cpus(name):
    assert_matches_cpu(CALLS[name], numbers(3, 4).requires_grad_(), numbers(3, 4, seed=1))


def test_logaddexp_takes_infinities_and_nan():
    z = torch.tensor([1 + 2j, -3j, 800 + 1j, complex(-math.inf, 1), complex(math.inf, 1), complex(1, math.nan)])
    assert_matches_cpu(torch.logaddexp, z[:, None].cdouble(), z.cdouble())


def test_tests_conversions_and_factories():
    def compute(z):
        made = [z.new_full((2,), 1j), torch.eye(2, dtype=z.dtype, device=z.device), torch.zeros_like(z)]
        line = torch.linspace(1j, 2, 5, device=z.device)
        tests = [z == z[1], z.isnan(), z.isinf(), z.any(), z.nonzero(), z.bool(), z[1].item()]
        return made, line, tests, z.cdouble(), torch.mul(z[:3], 2, out=z.new_empty(0))

    assert_matches_cpu(compute, torch.tensor([0, 1j, 2, complex(math.nan, 1), complex(1, math.inf)]))


REFUSED = {
    "order": lambda z: z < z,
    "complex_into_real": lambda z: z.real.add_(z),
    "abs_in_place": lambda z: z.abs_(),
    "mixed_matmul": lambda z: z @ z.real,
    "floor_division": lambda z: torch.div(z, z, rounding_mode="floor"),
    "shapes": lambda z: z[:1].add_(z),
    "mixed_scatter": lambda z: z.index_copy(0, z.real.argmax(0), z.real),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(REFUSED[name], numbers(2, 2))
