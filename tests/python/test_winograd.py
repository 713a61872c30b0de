"""Convolutions that are large enough to be transformed, against float64 and against the direct sum."""

import io
import math
import os
import subprocess
import sys

import convolutions
import pytest
import torch
import torch.nn.functional as F
from convolutions import ALL_SHAPES, FEW_TILES, HAZARDS, SHAPES, on_device, plain, results, with_block
from device_checks import sample
from torch import nn

import tenun.torch

# Of the sum of the sizes of a result's own terms. A direct sum of 512 terms may err by as much.
TOLERANCE = 3e-5

on_a_cpu = pytest.mark.skipif(os.environ["TENUN_DEVICE"] != "cpu", reason="only a CPU transforms")


def assert_relative_to_own_terms(name, operands, tolerance):
    exact = results(name, *(operand.double() for operand in operands))
    terms = results(name, *(operand.double().abs() for operand in operands))
    for actual, expected, sizes in zip(on_device(name, *operands), exact, terms, strict=True):
        is_finite = expected.isfinite()
        torch.testing.assert_close(actual[~is_finite].double(), expected[~is_finite], equal_nan=True)
        assert ((actual - expected).abs() <= tolerance * sizes)[is_finite].all()


def convolve(image, weight):
    return F.conv2d(image.to("tenun"), weight.to("tenun"), padding=1).cpu()


def run_with(setting, *arguments):
    variables = os.environ | {"TENUN_WINOGRAD": setting}
    return subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def direct_sums(tmp_path_factory):
    path = tmp_path_factory.mktemp("direct") / "sums.pt"
    run_with("0", convolutions.__file__, path).check_returncode()
    return torch.load(path)


@on_a_cpu
@pytest.mark.parametrize("name", SHAPES)
def test_plain_operands_are_transformed_and_err_little(name, direct_sums):
    # The stride of `one_axis` takes the input's gradient apart, into sums that are too small.
    expected = [True, name != "one_axis", True]
    pairs = zip(on_device(name, *plain(name)), direct_sums[name], strict=True)
    assert [bool((ours != direct).float().mean() > 0.9) for ours, direct in pairs] == expected
    assert_relative_to_own_terms(name, plain(name), 2e-6)


@on_a_cpu
def test_a_flat_block_or_an_infinity_leaves_the_rest_transformed(direct_sums):
    image, weight, gradient = plain("square")
    with_block(image, 0.5)[:, :, 20, 20] = math.inf
    output = on_device("square", image, weight, gradient)[0]
    assert (output != direct_sums["square"][0])[:, :, 12:16].float().mean() > 0.9


def test_the_switch_refuses_other_words():
    script = "import torch, tenun.torch; print(torch.ones(2, device='tenun') + 1)"
    assert "TENUN_WINOGRAD is 'off', but can only be 0 or 1" in run_with("off", "-c", script).stderr


@pytest.mark.parametrize("hazard", HAZARDS)
def test_an_error_is_relative_to_the_results_own_terms(hazard):
    assert_relative_to_own_terms("square", HAZARDS[hazard](*plain("square")), TOLERANCE)


@pytest.mark.parametrize("hazard", ["hole", "fill_value", "outlier_nan", "nearly_interleaved"])
@pytest.mark.parametrize("name", ["ragged", "one_axis", "groups"])
def test_so_it_is_in_other_shapes(name, hazard):
    assert_relative_to_own_terms(name, HAZARDS[hazard](*plain(name)), TOLERANCE)


@pytest.mark.parametrize("hazard", [None, "hole", "outlier_nan"])
@pytest.mark.parametrize("name", FEW_TILES)
def test_so_it_is_with_a_filter_that_is_dropped_and_transformed_inside_the_matmul(name, hazard):
    image, weight, gradient = HAZARDS[hazard](*plain(name)) if hazard else plain(name)
    exact = results(name, image.double(), weight.double(), gradient.double())[0]
    terms = results(name, image.double().abs(), weight.double().abs(), gradient.double())[0]
    output = F.conv2d(image.to("tenun"), weight.to("tenun"), **ALL_SHAPES[name][2])
    actual = output.cpu().double()
    assert actual.isnan().equal(exact.isnan())
    assert ((actual - exact).abs() <= (TOLERANCE if hazard else 2e-6) * terms)[exact.isfinite()].all()


def test_an_input_that_no_window_reads_harms_none():
    gradient, weight = sample(6, 64, 34, 34), sample(64, 64, 3, 3, seed=1)
    gradient[:, :, -1] = gradient[:, :, :, -1] = math.nan
    assert F.conv_transpose2d(gradient.to("tenun"), weight.to("tenun"), padding=3).isfinite().all()


@pytest.mark.parametrize("period", [(1, 1), (1, 32), (32, 1), (2, 2), (3, 5), (32, 13)], ids=str)
def test_equal_windows_give_equal_results(period):
    rows, columns = period
    pattern = sample(6, 64, rows, columns).repeat(1, 1, 32, 32)[:, :, :32, :32].contiguous()
    output, image_gradient, _ = on_device("square", pattern, sample(64, 64, 3, 3, seed=1), pattern)
    for inner in output[:, :, 1:-1, 1:-1], image_gradient[:, :, 1:-1, 1:-1]:
        assert inner[:, :, rows:].equal(inner[:, :, :-rows])
        assert inner[..., columns:].equal(inner[..., :-columns])


def test_one_window_in_two_images_gives_equal_results():
    image, weight, _ = plain("square")
    image[4, :, 21:24, 2:5] = image[1, :, 7:10, 15:18]
    output = convolve(image, weight)
    assert output[4, :, 22, 3].equal(output[1, :, 8, 16])


def test_ties_on_a_flat_background_pass_their_gradient_as_in_pytorch():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2))
    images, gradient = F.pad(torch.rand(8, 1, 13, 13), (9, 10, 9, 10)), torch.randn(8, 64, 14, 14)

    def gradients(device):
        x = images.to(device).requires_grad_()
        found = torch.autograd.grad(net.to(device)(x), [x, *net.parameters()], gradient.to(device))
        return [each.cpu() for each in found]

    for actual, expected in zip(gradients("tenun"), gradients("cpu"), strict=True):
        assert (actual - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("masked", [slice(None), slice(7, 8)], ids=["all_filters", "one_filter"])
def test_a_masked_tap_is_ignored_to_the_last_bit(masked):
    image, weight, _ = plain("square")
    weight[masked, :, 2, 2] = 0
    changed = image.clone()
    changed[:, :, 14, 14] += 0.5
    assert convolve(image, weight)[:, masked, 13, 13].equal(convolve(changed, weight)[:, masked, 13, 13])


def through_a_file(weight):
    file = io.BytesIO()
    torch.save(weight, file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="tenun")


WHOLE_FILTERS = {
    "moved": lambda weight: weight.round().to("tenun"),
    "loaded": lambda weight: through_a_file(weight.round()),
    "channels_last": lambda weight: weight.round().to("tenun", memory_format=torch.channels_last),
    "through_half": lambda weight: weight.sign().to("tenun").half().float(),
    "compared": lambda weight: (weight.to("tenun") > 0).float(),
    "sixteenths": lambda weight: weight.to("tenun").round() / 16,
}


@pytest.mark.parametrize("made", WHOLE_FILTERS)
def test_whole_numbers_sum_exactly_however_they_were_made(made):
    image, weight, gradient = plain("square")
    image, weight, gradient = (3 * image).round(), WHOLE_FILTERS[made](weight), gradient.round()
    actual = on_device("square", image, weight, gradient)
    torch.testing.assert_close(actual, results("square", image, weight.cpu(), gradient), rtol=0, atol=0)


def test_what_is_known_of_a_filter_goes_when_it_is_written():
    image, weight, _ = plain("square")
    image, weight = image.round(), weight.to("tenun")
    convolve(image, weight)
    weight.view(-1).round_()
    torch.tenun.synchronize()
    assert convolve(image, weight).equal(F.conv2d(image, weight.cpu(), padding=1))


@on_a_cpu
def test_an_unchanged_filter_is_measured_once():
    image, weight, _ = plain("square")
    weight = weight.to("tenun")

    def launches():
        before = tenun.stats()["kernels_launched"]
        convolve(image, weight)
        return tenun.stats()["kernels_launched"] - before

    first, second = launches(), launches()
    # One kernel transforms the filter, and at least four measure it.
    assert first - second >= 5


@pytest.mark.parametrize("taps", [(3,), (3, 3, 3), (3, 1, 3), (3, 3, 1), (3, 1, 1)], ids=str)
def test_later_inputs_do_not_reach_earlier_results(taps):
    operator, size = (F.conv3d, (18, 12, 12)) if len(taps) == 3 else (F.conv1d, (512,))
    signal, weight = sample(2, 128, *size), sample(128, 128, *taps).to("tenun")
    changed = signal.clone()
    changed[:, :, 11:] += 1
    assert operator(signal.to("tenun"), weight)[:, :, :9].equal(operator(changed.to("tenun"), weight)[:, :, :9])


@pytest.mark.parametrize("hazard", list(HAZARDS)[::6])
def test_the_guards_hold_in_a_plan_for_changing_sizes(hazard):
    image, weight, gradient = HAZARDS[hazard](*plain("square"))
    for batch, height, width in [(6, 32, 32), (5, 29, 31), (4, 31, 26), (6, 28, 30), (5, 30, 28)]:
        part = (slice(batch), slice(None), slice(height), slice(width))
        assert_relative_to_own_terms(
            "square", (image[part].contiguous(), weight, gradient[part].contiguous()), TOLERANCE
        )
