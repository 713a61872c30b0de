"""Padding, resizing and sampling."""

import random

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample


def image(*shape: int) -> torch.Tensor:
    return sample(*shape, dtype=torch.float64).requires_grad_()


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_and_cropping(mode):
    assert_matches_cpu(lambda x: F.pad(x, (4, -2, 0, 3), mode), image(2, 3, 4, 5))


RESIZINGS = {
    "nearest": {"size": (10, 4)},
    "nearest-exact": {"scale_factor": (1.7, 0.6)},
    "bilinear": {"size": (1, 20), "align_corners": True},
    "bicubic": {"scale_factor": (2.5, 0.4)},
    "bilinear smooth": {"size": (3, 11), "antialias": True},
    "bicubic smooth": {"size": (3, 4), "antialias": True},
}


@pytest.mark.parametrize("name", RESIZINGS)
def test_resizing(name):
    assert_matches_cpu(lambda x: F.interpolate(x, mode=name.split()[0], **RESIZINGS[name]), image(2, 3, 7, 9))


def test_resizing_keeps_channels_last():
    x = sample(1, 4, 3, 3).to("tenun", memory_format=torch.channels_last)
    assert F.interpolate(x, scale_factor=2).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    [("bilinear", "reflection", False), ("nearest", "border", True), ("bicubic", "zeros", False)],
)
def test_grid_sampling_inside_and_far_outside(mode, padding, aligned):
    grid = (sample(2, 4, 6, 2, dtype=torch.float64, seed=1) / 2).requires_grad_()
    assert_matches_cpu(lambda x, grid: F.grid_sample(x, grid, mode, padding, aligned), image(2, 3, 4, 5), grid)


MISTAKES = {
    "reflection_too_wide": lambda x: F.pad(x, (5, 0, 0, 0), "reflect"),
    "no_size": lambda x: F.interpolate(x, size=(0, 2)),
    "integers": lambda x: F.interpolate(x.long(), size=(2, 2), mode="bilinear"),
    "grid_of_another_batch": lambda x: F.grid_sample(x, x[:1, :, :, :2], align_corners=False),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(MISTAKES[name], sample(2, 3, 4, 5))


@pytest.mark.parametrize(
    ("shape", "sizes"), [((2, 3, 11, 14), (7, 9)), ((3, 5, 9), (1, 7)), ((2, 2, 7, 6, 9), (4, 3, 5))]
)
def test_fractional_max_pooling(shape, sizes):
    pool = {2: torch.ops.aten.fractional_max_pool2d, 3: torch.ops.aten.fractional_max_pool3d}[len(sizes)]
    window = (2, 3, 2)[: len(sizes)]
    x = sample(*shape).round()
    x[..., 2, 3:5] = torch.nan
    phases = sample(*(1, *shape)[-len(sizes) - 2 : -len(sizes)], len(sizes)).sigmoid()
    assert_matches_cpu(lambda x, phases: pool(x, window, sizes, phases), x.requires_grad_(), phases)
    assert_refused_like_cpu(lambda x, phases: pool(x, window, shape[-len(sizes) :], phases), x.detach(), phases)


@pytest.mark.parametrize("seed", range(12))
def test_folds_windows_of_any_stride_and_dilation(seed):
    draw = random.Random(seed)
    kernel, stride, dilation, padding = ([draw.randint(least, 4) for _ in range(2)] for least in (1, 1, 1, 0))
    options = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    image = sample(*(2, 3, 14, 19)[seed % 2 :], dtype=torch.float64)
    assert_matches_cpu(lambda x: F.fold(x, (14, 19), **options), F.unfold(image, **options).requires_grad_())


@pytest.mark.parametrize(("rows", "windows", "stride"), [(8, 10, 1), (7, 9, 1), (8, 9, 0)])
def test_refuses_columns_that_do_not_fit_their_image(rows, windows, stride):
    assert_refused_like_cpu(lambda x: F.fold(x, (4, 4), 2, stride=stride), sample(1, rows, windows))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_pads_rows_that_are_longer_than_a_vector(mode):
    assert_matches_cpu(lambda x: F.pad(x, (3, 17, 2, 0), mode), sample(2, 5, 70).requires_grad_())


@pytest.mark.parametrize("mode", ["inter-area", "lanczos"])
@pytest.mark.parametrize("options", [{"size": (4, 1000)}, {"size": (11, 77)}, {"scale_factor": 0.45}])
def test_area_and_lanczos_resizing(mode, options):
    is_lanczos = mode == "lanczos"
    if not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa" if is_lanczos else "_upsample_inter_area2d"):
        pytest.skip("this PyTorch lacks the mode")
    x = sample(1, 2, 7, 1001, dtype=torch.float64 if is_lanczos else torch.float32).requires_grad_(is_lanczos)
    assert_matches_cpu(lambda x: torch.nn.functional.interpolate(x, mode=mode, antialias=is_lanczos, **options), x)
