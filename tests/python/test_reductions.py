"""Sums, extremes, variances and norms."""

from math import inf, nan

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample


@pytest.mark.parametrize("name", ["sum", "nansum", "mean", "amax", "amin", "var", "std", "var_mean", "std_mean"])
def test_reductions_and_their_gradients(name):
    reduce = getattr(torch, name)
    assert_matches_cpu(
        lambda x: [reduce(x), reduce(x, 1), reduce(x.transpose(0, 2), (-1, 0), keepdim=True)],
        sample(3, 4, 5).double().requires_grad_(),
    )


@pytest.mark.parametrize("order", [0, 1, 2, 3.5, -1, inf, -inf])
def test_vector_norms(order):
    assert_matches_cpu(lambda x: [x.norm(order), torch.linalg.vector_norm(x, order, 0, keepdim=True)], sample(4, 5))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.bfloat16, torch.float32])
def test_the_first_extreme_wins(dtype):
    votes = (sample(6, 40).long() % 3).to(dtype)
    assert_matches_cpu(lambda x: [x.argmax(), x.t().argmin(), x.argmax(0, True), x.max(1), x.min(0), x.max()], votes)


def test_nan_is_the_extreme():
    x = torch.tensor([[3, nan, -2, nan], [-inf, 1, inf, 0], [-inf, -inf, -inf, -inf]])
    assert_matches_cpu(lambda x: [x.max(1), x.min(1), x.argmax(), x.amin(0), x.nansum(0)], x)


def test_narrow_types_accumulate_in_wide_ones():
    def compute(mask, small, half):
        return mask.sum(), small.sum(0), small[:5].prod(), half.sum(), half.mean(), small.sum(dtype=torch.float32)

    assert_matches_cpu(
        compute, torch.ones(300, dtype=torch.bool), torch.full((300,), 99).char(), torch.ones(3000).half()
    )


def test_truth_reductions():
    def compute(x):
        return x.any(), x.all(1), x.byte().any(0, True), x.float().all(()), x.count_nonzero(0), x.equal(x), x.equal(~x)

    assert_matches_cpu(compute, sample(3, 4, dtype=torch.bool))


def test_variance_does_not_cancel():
    x = sample(1000) / 100 + 1e4
    torch.testing.assert_close(x.to("tenun").var().cpu(), x.double().var().float(), rtol=1e-5, atol=0)


def test_empty_tensors_and_scalars():
    def compute(none, one):
        return none.sum(0), none.prod(), none.mean(), none.any(), none.all(), none.amax(1), one.sum(0), one.max(-1)

    assert_matches_cpu(compute, torch.zeros(0, 3), torch.tensor(2.5))


REFUSED = {
    "dimension": lambda x: x.sum(2),
    "repeated_dimension": lambda x: x.sum((0, -2)),
    "integer_mean": lambda x: x.long().mean(),
    "maximum_of_nothing": lambda x: x[:0].max(),
    "position_in_nothing": lambda x: x[:0].argmax(0),
    "bool_position": lambda x: x.bool().argmax(),
    "narrowing_norm": lambda x: torch.linalg.vector_norm(x, dtype=torch.float16),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(REFUSED[name], sample(2, 3))


@pytest.mark.parametrize("scan", [torch.cumsum, torch.cumprod])
def test_scans(scan):
    assert_matches_cpu(lambda x: [scan(x, 0), scan(x.t(), -1), scan(x[0, 0], 0), scan(x[:0], 1)], sample(5, 7))
    assert_matches_cpu(lambda x: [scan(x, 1), scan(x > 0, 0), scan(x, 0, dtype=torch.float64)], sample(5, 7).int())


def test_a_long_running_sum_does_not_stall():
    assert torch.ones(1 << 25, device="tenun").cumsum(0)[-1].item() == 1 << 25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.bool])
def test_hashes_are_the_cpus(dtype):
    x = sample(3, 300, dtype=dtype)
    assert_matches_cpu(
        lambda x: [torch.hash_tensor(x), torch.hash_tensor(x, 0, keepdim=True), x[0, 0].hash_tensor()], x
    )
