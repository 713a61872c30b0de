"""torchvision's operators for detectors."""

import math
import os
import subprocess
import sys

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, moved, sample

import tenun

ops = pytest.importorskip("torchvision.ops")


def boxes_in(side, count, dtype=torch.float32, seed=0):
    centres = sample(count, 2, dtype=dtype, seed=seed) * side / 9 + side / 2
    reaches = sample(count, 2, dtype=dtype, seed=seed + 1).abs() * side / 12
    return torch.cat([centres - reaches, centres + reaches], 1)


def regions_in(side, count, dtype=torch.float32, seed=0):
    return torch.cat([torch.arange(count, dtype=dtype)[:, None] % 2, boxes_in(side, count, dtype, seed)], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("overlap", [0.0, 0.1, 1 / 3, 0.7, 1.0])
def test_nms_with_ties_and_boxes_without_area(dtype, overlap):
    boxes, scores = boxes_in(12, 400, dtype).round(), sample(400, dtype=dtype).round()
    boxes[::50] = boxes[::50].flip(1)
    boxes[3, 0], boxes[4, 2], boxes[5, 1], scores[7::90] = math.nan, math.inf, -math.inf, math.nan
    assert_matches_cpu(lambda b, s: (ops.nms(b, s, overlap), ops.nms(b[:0], s[:0], overlap)), boxes, scores)


def test_nms_keeps_classes_apart():
    arguments = boxes_in(50, 900), sample(900), torch.arange(900) % 7
    assert_matches_cpu(lambda b, s, classes: ops.batched_nms(b, s, classes, 0.3), *arguments)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(("samples", "bins"), [(2, (3, 4)), (-1, (2, 1)), (0, (13, 14))])
def test_roi_align(samples, bins, aligned):
    regions = regions_in(24, 9, torch.float64)
    regions[:3, 1:] = torch.tensor([[4, 4, 4, 4], [20, 18, 6, 2], [-90, -90, -50, -50]])
    x = sample(2, 5, 11, 13, dtype=torch.float64).requires_grad_()
    assert_matches_cpu(lambda x, r: ops.roi_align(x, r, bins, 0.5, samples, aligned), x, regions)


def test_roi_align_of_no_region_and_of_pixels_that_are_not_finite():
    x = sample(2, 3, 16, 16)
    assert_matches_cpu(lambda x, r: ops.roi_align(x, r, 2), x.clone().requires_grad_(), regions_in(16, 0))
    x[0, 0, 9, 9], x[1, 1, 5, 6] = math.nan, math.inf
    assert_matches_cpu(lambda x, r: ops.roi_align(x, r, 2).isfinite(), x, regions_in(16, 12))


def test_roi_align_refuses_an_image_that_is_not_there():
    x, regions = moved((sample(1, 3, 8, 8), regions_in(8, 2)), "tenun")
    with pytest.raises(IndexError, match="region alignment"):
        ops.roi_align(x, regions, 2, 1.0, 2).cpu()


def deformable(groups, offset_groups, result, dtype=torch.float64):
    taps = offset_groups * 6
    shapes = [(2, 4, 7, 8), (2, 2 * taps, *result), (6, 4 // groups, 3, 2), (6,), (2, taps, *result)]
    return [sample(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("whole", [False, True])
def test_deform_conv2d(whole):
    def convolve(x, offsets, weight, bias, mask):
        return ops.deform_conv2d(x, offsets, weight, bias, (2, 1), (1, 2), (1, 3), mask)

    arguments = deformable(2, 4, (4, 9))
    if whole:
        arguments[1].round_()
    assert_matches_cpu(convolve, *[x.requires_grad_() for x in arguments])


def test_deform_conv2d_without_mask_or_bias():
    arguments = deformable(1, 1, (5, 7))[:3]
    assert_matches_cpu(ops.deform_conv2d, *[x.clone().requires_grad_() for x in arguments])
    assert_matches_cpu(ops.deform_conv2d, arguments[0][:0], arguments[1][:0], arguments[2])
    arguments[1][0, 0, 0, :2] = torch.tensor([math.inf, -1e30])
    assert_matches_cpu(ops.deform_conv2d, *arguments)


MISTAKES = {
    "scores_of_another_length": lambda x, offsets, weight: ops.nms(x[0, 0, :, :4], x[0, 0, 0], 0.5),
    "boxes_of_five_numbers": lambda x, offsets, weight: ops.nms(x[0, 0, :, :5], x[0, 0, :, 0], 0.5),
    "regions_of_another_type": lambda x, offsets, weight: ops.roi_align(x, x[0, 0, :, :5].float() * 0, 2),
    "offsets_of_another_size": lambda x, offsets, weight: ops.deform_conv2d(x, offsets[:, :, 1:], weight),
    "dilation_of_zero": lambda x, offsets, weight: ops.deform_conv2d(x, offsets, weight, dilation=0),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(MISTAKES[name], *deformable(1, 1, (5, 7))[:3])


def test_autocast_computes_in_float32_and_keeps_the_type_of_the_input():
    def detect(x, offsets, weight, regions, scores):
        pooled = ops.roi_align(x, regions, 2, 1.0, 2)
        return ops.deform_conv2d(x, offsets, weight), pooled, ops.nms(regions[:, 1:], scores, 0.2)

    x, offsets, weight = deformable(1, 1, (5, 7), torch.float32)[:3]
    arguments = x.bfloat16(), offsets, weight, regions_in(8, 30), sample(30).bfloat16()
    with torch.autocast("tenun", torch.bfloat16):
        actual = detect(*moved(arguments, "tenun"))
    convolved, pooled, kept = detect(*[x.float() for x in arguments])
    torch.testing.assert_close(moved(actual, "cpu"), (convolved.bfloat16(), pooled.bfloat16(), kept))


@pytest.mark.skipif(os.environ["TENUN_DEVICE"] != "cpu", reason="only a CPU's kernels serve all sizes")
def test_other_numbers_of_boxes_compile_nothing():
    x = sample(2, 16, 20, 20).to("tenun")
    counts = set()
    for turn, count in enumerate([300, 310, 345, 290, 333, 371, 280, 322, 355, 305]):
        if turn == 5:
            compiled = tenun.stats()["kernels_compiled"]
        regions, scores = moved((regions_in(20, count, seed=turn), sample(count)), "tenun")
        kept = regions[ops.nms(regions[:, 1:], scores, 0.4)]
        counts.add(len(ops.roi_align(x, kept, 3, 1.0, 2).cpu()))
    assert len(counts) > 7
    assert tenun.stats()["kernels_compiled"] == compiled


def test_torchvision_may_be_imported_first():
    program = """
import torch, torchvision, tenun.torch
boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 3]], device="tenun")
assert torchvision.ops.nms(boxes, boxes[:, 3], 0.5).tolist() == [1] and not tenun.stats()["fallbacks"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
