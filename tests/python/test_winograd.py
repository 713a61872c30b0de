"""Convolutions that are large enough to be transformed, against float64."""

import math
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from device_checks import sample

# The image, the filter and the options.
CASES = {
    "square": ((4, 128, 12, 12), (128, 128, 3, 3), {"padding": 1}),
    "two_axes": ((8, 96, 16, 16), (80, 96, 3, 3), {"padding": 1}),
    "ragged": ((5, 120, 13, 9), (136, 120, 3, 3), {"padding": (0, 2)}),
    "one_axis": ((4, 160, 8, 30), (144, 160, 2, 3), {"padding": 1, "stride": (2, 1)}),
    "groups": ((4, 256, 12, 12), (256, 128, 3, 3), {"padding": 1, "groups": 2}),
}


def results(image, weight, options):
    image, weight = image.requires_grad_(), weight.requires_grad_()
    output = F.conv2d(image, weight, **options)
    return [output.detach(), *torch.autograd.grad(output, [image, weight], sample(*output.shape, seed=2).to(output))]


@pytest.mark.parametrize("name", CASES)
def test_the_error_stays_near_that_of_a_plain_sum(name):
    image, weight, options = CASES[name]
    image, weight = sample(*image).relu(), sample(*weight, seed=1)
    exact = results(image.double(), weight.double(), options)
    for actual, expected in zip(results(image.to("tenun"), weight.to("tenun"), options), exact, strict=True):
        error = actual.cpu().double() - expected
        assert error.norm() < 1.5e-6 * expected.norm()
        assert error.abs().max() < 2e-5 * expected.square().mean().sqrt()


def test_the_switch_turns_it_off_and_refuses_other_words():
    script = """
import torch, tenun.torch
image = torch.zeros(4, 128, 16, 16)
image[1, 5, 9, 9] = torch.nan
print(torch.conv2d(image.to("tenun"), torch.rand(128, 128, 3, 3).to("tenun"), padding=1).isnan().sum().item())
"""

    def run(setting):
        variables = os.environ | {"TENUN_WINOGRAD": setting, "TENUN_DEVICE": "cpu"}
        return subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)

    assert int(run("0").stdout) == 128 * 3 * 3
    assert "TENUN_WINOGRAD is 'off', but can only be 0 or 1" in run("off").stderr


def test_a_nan_stays_visible_and_within_its_tiles():
    image, weight = sample(4, 128, 16, 16), sample(128, 128, 3, 3)
    image[1, 5, 9, 9] = math.nan
    spoiled = F.conv2d(image.to("tenun"), weight.to("tenun"), padding=1).isnan().cpu()
    assert spoiled[1, :, 8:11, 8:11].all()
    assert spoiled.sum() == spoiled[1, :, 8:12, 8:12].sum()


@pytest.mark.parametrize("made_on", ["cpu", "tenun"])
def test_a_filter_of_whole_numbers_counts_exactly(made_on):
    mask = torch.ones(4, 96, 16, 16)
    mask[:, :, 3:10, 2:11] = 0
    ones = torch.ones(96, 96, 3, 3, device=made_on).to("tenun", memory_format=torch.channels_last)
    for _ in range(2):
        assert F.conv2d(mask.to("tenun"), ones, padding=1).cpu().equal(F.conv2d(mask, ones.cpu(), padding=1))


@pytest.mark.parametrize("quantise", [torch.sign, torch.round, lambda weight: (weight > 0).float()])
def test_a_filter_that_is_made_whole_sums_exactly(quantise):
    image, weight = sample(4, 96, 16, 16).sign(), sample(96, 96, 3, 3, seed=1)
    actual = F.conv2d(image.to("tenun"), quantise(weight.to("tenun")), padding=1)
    assert actual.cpu().equal(F.conv2d(image, quantise(weight), padding=1))


def test_a_filter_of_whole_numbers_gives_an_exact_gradient():
    gradient, weight = sample(4, 96, 16, 16).sign(), sample(96, 96, 3, 3, seed=1).round()
    actual = torch.nn.grad.conv2d_input(gradient.shape, weight.to("tenun"), gradient.to("tenun"), padding=1)
    assert actual.cpu().equal(torch.nn.grad.conv2d_input(gradient.shape, weight, gradient, padding=1))


@pytest.mark.parametrize("taps", [(3,), (3, 3, 3), (3, 1, 3), (3, 3, 1), (3, 1, 1)], ids=str)
def test_later_inputs_do_not_reach_earlier_results(taps):
    convolve, size = (F.conv3d, (18, 10, 10)) if len(taps) == 3 else (F.conv1d, (512,))
    signal, weight = sample(2, 128, *size), sample(128, 128, *taps)
    signal[:, :, 11:] = math.nan
    assert convolve(signal.to("tenun"), weight.to("tenun"))[:, :, :9].isfinite().all()
