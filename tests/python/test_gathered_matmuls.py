"""Matmuls of rows that a gather has repeated, which a CPU multiplies once each."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from device_checks import sample
from torch import nn

import tenun.torch  # noqa: F401

ROWS, WIDTH, OUTPUTS = 11, 160, 70

FORMS = {
    "linear": lambda rows, weight: F.linear(rows, weight),
    "time_first": lambda rows, weight: F.linear(rows.transpose(0, 1), weight),
    "some_rows": lambda rows, weight: F.linear(rows[1:, ::2], weight),
    "on_the_right": lambda rows, weight: weight @ rows.flatten(0, 1).T,
    "half_rows": lambda rows, weight: F.linear(rows.reshape(-1, WIDTH // 2), weight[:, ::2]),
    "flipped_rows": lambda rows, weight: F.linear(rows.flip(-1), weight),
    "also_used": lambda rows, weight: F.linear(rows, weight) * rows[..., :OUTPUTS],
}


def tokens(high=ROWS):
    return torch.randint(high, (9, 31), generator=torch.Generator().manual_seed(0))


def results(form, indices, table, weight, device, **options):
    table, weight = (x.detach().to(device).requires_grad_() for x in (table, weight))
    output = FORMS[form](F.embedding(indices.to(device), table, **options), weight)
    gradients = torch.autograd.grad(output, [table, weight], sample(*output.shape, seed=2).to(device, output.dtype))
    return [x.detach().cpu().double() for x in (output, *gradients)]


def assert_as_in_float64(form, indices, table, weight, **options):
    exact = results(form, indices, table.double(), weight.double(), "cpu", **options)
    for actual, expected in zip(results(form, indices, table, weight, "tenun", **options), exact, strict=True):
        scale = expected[expected.isfinite()].abs().max()
        assert actual.isfinite().equal(expected.isfinite())
        assert ((actual - expected).abs() <= 2e-6 * scale)[expected.isfinite()].all()


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("form", FORMS)
def test_results_and_gradients(form, padding):
    assert_as_in_float64(form, tokens(), sample(ROWS, WIDTH), sample(OUTPUTS, WIDTH, seed=1), padding_idx=padding)


def test_a_row_that_no_index_names_neither_harms_nor_is_harmed():
    table, weight = sample(ROWS, WIDTH), sample(OUTPUTS, WIDTH, seed=1)
    table[-1, 5] = math.nan
    weight[4, 7] = math.inf
    assert_as_in_float64("linear", tokens(ROWS - 1), table, weight)


def test_a_row_that_is_repeated_very_often_gets_an_accurate_weight_gradient():
    table, weight = torch.ones(2, WIDTH, device="tenun"), torch.ones(8, WIDTH, device="tenun", requires_grad=True)
    output = F.linear(F.embedding(torch.zeros(100_000, dtype=torch.long, device="tenun"), table), weight)
    output.backward(torch.full_like(output, 0.1))
    torch.testing.assert_close(weight.grad.cpu(), torch.full((8, WIDTH), 10_000.0), rtol=3e-6, atol=0)


def test_gradients_whose_sum_would_overflow_give_finite_products():
    table, weight = (torch.full((rows, WIDTH), 1e-10, device="tenun", requires_grad=True) for rows in (ROWS, OUTPUTS))
    output = F.linear(F.embedding(tokens().to("tenun"), table), weight)
    output.backward(torch.full_like(output, 3e37))
    counts = tokens().flatten().bincount()[:, None].expand(-1, WIDTH)
    torch.testing.assert_close(table.grad.cpu(), 3e27 * OUTPUTS * counts)
    torch.testing.assert_close(weight.grad.cpu(), torch.full((OUTPUTS, WIDTH), 3e27 * tokens().numel()))


def test_a_bad_index_still_raises():
    table, weight = sample(ROWS, WIDTH).to("tenun"), sample(OUTPUTS, WIDTH).to("tenun")
    with pytest.raises(IndexError):
        F.linear(F.embedding(tokens().to("tenun") + 1, table), weight).cpu()


def test_a_recurrent_layer_over_characters():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(ROWS, WIDTH), nn.GRU(WIDTH, 24, batch_first=True))

    def gradients(device, dtype):
        moved = copy.deepcopy(model).to(device, dtype)
        moved(tokens().to(device))[0].square().sum().backward()
        return [weight.grad.cpu().double() for weight in moved.parameters()]

    for actual, expected in zip(gradients("tenun", torch.float32), gradients("cpu", torch.float64), strict=True):
        assert (actual - expected).norm() < 1e-5 * expected.norm()
