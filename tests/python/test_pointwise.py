"""Elementwise operators: values, gradients, type promotion, strides and refusals."""

import itertools
from fractions import Fraction
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample

import tenun

EDGES = torch.tensor([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 100.0, 1e-30, inf, -inf, nan])
UNARY = """neg abs sign signbit floor ceil trunc round frac reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10
sin cos tan tanh erf sigmoid relu isnan isinf isfinite isposinf isneginf nan_to_num logical_not"""
BINARY = """add sub rsub mul div floor_divide remainder fmod pow copysign maximum minimum fmax fmin
eq ne lt le gt ge logical_and logical_or logical_xor"""
ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "threshold": lambda x: F.threshold(x, 0.5, -2.0),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "elu": lambda x: F.elu(x, 1.5),
    "elu_in_place": lambda x: F.elu(x.clone(), 1.5, inplace=True),
    "selu": F.selu,
    "celu": lambda x: F.celu(x, 0.7),
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": lambda x: F.softplus(x, 2, 3),
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
}
TYPES = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_operators_at_the_edges(name):
    assert_matches_cpu(getattr(torch, name), EDGES)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_operators_at_the_edges(name):
    assert_matches_cpu(getattr(torch, name), EDGES[:, None], EDGES)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_gradients(name):
    assert_matches_cpu(ACTIVATIONS[name], torch.cat([sample(20), EDGES[:8]]).double().requires_grad_())


def test_operators_of_three_operands():
    def compute(a, b, c):
        ternary = [a.addcmul(b, c, value=0.3), a.addcdiv(b, c, value=-2), a.lerp(b, 0.9), a.lerp(b, c)]
        choices = [a.clamp(-1, 2), a.clamp(b, c), a.clamp(max=0), a.where(b > 0, c), a.masked_fill(b > 0, -7)]
        return ternary, choices, a.add(b, alpha=2.5), [a.abs() ** power for power in (0, 1, 2, 3, 0.5, -0.5, -2, 1.7)]

    shapes = [(3, 4), (4,), (3, 1)]
    assert_matches_cpu(compute, *(sample(*s, seed=n).double().requires_grad_() for n, s in enumerate(shapes)))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_integer_division_and_bits(dtype):
    def compute(a, b):
        quotients = [a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a // -3, a % 4]
        return quotients, a & b, a | 5, a ^ b, ~a, a << 2, a >> b.abs(), a**2

    assert_matches_cpu(compute, torch.arange(-7, 8, dtype=dtype)[:, None], torch.tensor([-4, -1, 2, 7], dtype=dtype))


def test_int64_keeps_every_bit():
    assert_matches_cpu(lambda x: [x + 1, x * 3, x == 2**53, x.clamp(max=2**53 + 1)], torch.tensor([2**53 + 1, 2**61]))


@pytest.mark.parametrize("first", TYPES)
def test_type_promotion(first):
    def compute(a, others):
        return [[a * b, a + b[0], a < b, a.where(a > 0, b)] for b in others], a * 2, a * 0.5, a * True, a / 2

    assert_matches_cpu(compute, torch.tensor([0, 1, 5]).to(first), [torch.tensor([3, 0, 2]).to(t) for t in TYPES])


def test_half_types_round_a_number_for_comparing_but_not_for_scaling():
    assert_matches_cpu(lambda x: [x == 0.1, x * 1e5, x / 1e-5], torch.tensor([0.1, 0.25], dtype=torch.float16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_arithmetic_on_alike_tensors_heeds_its_options(dtype):
    def compute(a, b):
        plain = [a + b, a - b, a * b, a / b, a[1:] - b[:-1], a[0, 0] / b[1, 1], a.view(4, 3) * a.view(4, 3)]
        return [*plain, a.add(b, alpha=-2), a.sub(b, alpha=0.5), a.div(b, rounding_mode="floor")]

    a, b = sample(3, 4).to(dtype), sample(4, 3).to(dtype).cos().view(3, 4)
    assert_matches_cpu(compute, a, b)
    assert_refused_like_cpu(lambda x, y: x.add(y, alpha=True), a, b)


def test_cpu_scalars_meet_device_tensors():
    table = sample(4)
    assert_matches_cpu(lambda x: [x * table[2], table[1] - x, x.clone().fill_(table[3])], sample(3))


def test_in_place_and_out_variants():
    def compute(a, b, half, out):
        a.mul_(b).clamp_(-2, 2).t()[1].sigmoid_()
        half.add_(a)
        b.gt_(0)
        return torch.sub(a, 1, out=out), torch.eq(a, b, out=a.new_empty(0, dtype=torch.bool))

    assert_matches_cpu(compute, sample(2, 3), sample(3, seed=1), sample(2, 3, dtype=torch.float16), torch.empty(0))


def test_results_have_the_strides_of_the_cpu():
    base = sample(2, 3, 4, 5)
    forms = [
        lambda x: x,
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(0, 3).contiguous().transpose(0, 3),
        lambda x: x[0, :, :1, :1],
        lambda x: x[0, 0].t().contiguous().t(),
        lambda x: x[:1].expand(2, 3, 4, 5),
    ]
    for first, second in itertools.product(forms, repeat=2):
        actual, expected = (first(x) * second(x) for x in (base.to("tenun"), base))
        assert actual.stride() == expected.stride()


def test_changing_a_number_builds_no_plan():
    x = sample(5).to("tenun")

    def compute(number):
        fills = torch.full_like(x, number) + torch.arange(number, number + 4.5, device="tenun")
        (x.add(fills, alpha=number).clamp(max=number).lerp(x, number) * torch.tensor(number)).cpu()

    torch.tenun.synchronize()
    compute(0.3)
    plans = tenun.stats()["plans_built"]
    for number in (0.0, 1.0, -1.0, 0.75):
        compute(number)
    assert tenun.stats()["plans_built"] == plans


REFUSED = {
    "shapes": lambda x, n, b: x + x[:, :2],
    "in_place_broadcast": lambda x, n, b: x[0].add_(x),
    "float_into_integer": lambda x, n, b: n.mul_(0.5),
    "float_alpha": lambda x, n, b: n.add(n, alpha=0.5),
    "bool_difference": lambda x, n, b: n - b,
    "bool_negation": lambda x, n, b: -b,
    "float_bits": lambda x, n, b: x & x,
    "integer_gelu": lambda x, n, b: F.gelu(n),
    "negative_integer_power": lambda x, n, b: n**-1,
    "division_by_zero": lambda x, n, b: n // 0,
    "overflowing_fill": lambda x, n, b: x.half().masked_fill(b, -1e9),
    "float_mask": lambda x, n, b: x.masked_fill(x, 0),
    "mixed_lerp": lambda x, n, b: x.lerp(x.double(), 0.5),
    "no_bounds": lambda x, n, b: x.clamp(),
    "expanded_destination": lambda x, n, b: x[:1].expand(2, 3).add_(1),
    "overlapping_operands": lambda x, n, b: x.view(-1)[1:].add_(x.view(-1)[:-1]),
    "out_of_another_type": lambda x, n, b: torch.neg(x, out=n),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(REFUSED[name], *(sample(2, 3, dtype=t) for t in (torch.float32, torch.int64, torch.bool)))


def test_an_error_names_the_operator_and_the_shapes():
    with pytest.raises(RuntimeError, match=r"mul\(f32\[2,3\], f32\[4\]\).*sizes 3 and 4 differ"):
        sample(2, 3).to("tenun") * sample(4).to("tenun")
    with pytest.raises(RuntimeError, match=r"add\(f32\[3\], f32\[3\] on cpu.*same device"):
        sample(3).to("tenun") + sample(3)


def test_a_computed_zero_divisor_is_reported_when_the_quotient_is_read():
    n = torch.tensor([4, 2]).to("tenun")
    quotient, other = n // (n - 2), n + 1
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        quotient.cpu()
    assert other.tolist() == [5, 3]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(270_011,), (263, 1061), (4200, 64)])
def test_functions_of_large_arrays_give_the_bits_that_small_ones_do(shape, dtype):
    x = (4 * sample(*shape)).to(dtype)
    x.view(-1)[-5:] = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, -0.0])
    x, row = x.to("tenun"), sample(shape[-1]).to("tenun", dtype)
    for function in (torch.exp2, torch.sigmoid, torch.sin, torch.nn.functional.gelu):
        whole = function(x + row).cpu()
        parts = [function(part).cpu() for part in (x + row).chunk(2)]
        torch.testing.assert_close(whole, torch.cat(parts), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exp2_is_exact_at_whole_numbers_and_edges(dtype):
    x = torch.cat([torch.arange(-120, 128), torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 1e30, -1e30])])
    actual = x.to("tenun", dtype).exp2().cpu()
    torch.testing.assert_close(actual, x.to(dtype).exp2(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("base", "reach"), [(2, 126), (10, 37)])
def test_logarithms_are_exact_at_powers_of_their_base_and_close_elsewhere(base, reach, dtype):
    logarithm = getattr(torch, f"log{base}")
    exponents = range(-reach, reach + 1)
    powers = torch.tensor([float(Fraction(base) ** exponent) for exponent in exponents], dtype=dtype)
    assert logarithm(powers.to("tenun")).tolist() == list(exponents)
    x = torch.cat([(sample(5000) * 5).exp(), (sample(5000) / 10).exp()]).to(dtype)
    tolerance = 2 * torch.finfo(dtype).eps
    torch.testing.assert_close(logarithm(x.to("tenun")).cpu(), logarithm(x.double()).to(dtype), rtol=tolerance, atol=0)
