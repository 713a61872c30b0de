"""Operands for convolutions that are large enough for Winograd's transform, plain ones and those that it would harm.

As a program, it saves the results of the plain cases to the file that its argument names.
"""

import functools
import math
import sys

import torch
import torch.nn.functional as F

import tenun.torch  # noqa: F401

# The image, the filter and the options.
SHAPES = {
    "square": ((6, 64, 32, 32), (64, 64, 3, 3), {"padding": 1}),
    "small_images": ((16, 128, 12, 12), (128, 128, 3, 3), {"padding": 1}),
    "ragged": ((9, 120, 17, 13), (136, 120, 3, 3), {"padding": (0, 2)}),
    "one_axis": ((8, 160, 16, 30), (144, 160, 2, 3), {"padding": 1, "stride": (2, 1)}),
    "groups": ((8, 192, 16, 16), (192, 96, 3, 3), {"padding": 1, "groups": 2}),
}
FEW_TILES = {
    "wide": ((2, 256, 12, 12), (256, 256, 3, 3), {"padding": 1}),
    "wide_and_ragged": ((3, 200, 11, 13), (370, 200, 3, 3), {"padding": (1, 2)}),
}
ALL_SHAPES = SHAPES | FEW_TILES


def plain(name):
    """An image, a filter and a gradient, as they are after a ReLU."""
    image, weight, options = ALL_SHAPES[name]
    torch.manual_seed(0)
    image, weight = torch.randn(image).relu(), torch.randn(weight)
    return image, weight, torch.randn(F.conv2d(image.to("meta"), weight.to("meta"), **options).shape)


def results(name, image, weight, gradient):
    """The convolution, and the gradients of its image and its filter."""
    image, weight = image.detach().requires_grad_(), weight.detach().requires_grad_()
    output = F.conv2d(image, weight, **ALL_SHAPES[name][2])
    return [output.detach(), *torch.autograd.grad(output, [image, weight], gradient)]


def on_device(name, *operands):
    return [result.cpu() for result in results(name, *(operand.to("tenun") for operand in operands))]


def checkerboard(like):
    return (torch.arange(like.shape[2])[:, None] + torch.arange(like.shape[3])) % 2


def sparse(like, share):
    return like * (torch.rand_like(like) < share)


def with_element(like, value):
    like[0, 0, 6, 6] = value
    return like


def with_block(like, value):
    like[:, :, 3:10, 2:9] = value
    return like


def faint_block(like, factor):
    return like * with_block(torch.ones_like(like), factor)


def each_channel(like, spread):
    return (spread * torch.randn(like.shape[1], 1, 1)).exp()


def without_taps(weight):
    weight[:, :, -1, 1:] = 0
    return weight


def strong_corner(x, w, g, others):
    """Bright pixels meet the weak taps in some windows, and the strong one in others of the same tile."""
    x, w, g = 1 + x / 20, 1 + w.abs() / 20, 1 + g.abs() / 20
    x[:, :, 3::4, 3::4] *= 25
    g[:, :, 3::4, 3::4] *= 25
    w[:, :, 0, 0] /= others
    return x, w, g


def uneven_taps(x, w, g, weights):
    weights[:, :, 0, 0] *= 20
    return x * (1.5 * torch.randn_like(x[:, :1])).exp(), weights, g * (1.5 * torch.randn_like(g[:, :1])).exp()


def other_units(x, w, g):
    """One channel hides the range of all the others, and its weights undo that."""
    x = faint_block(x, 1e-4)
    x[:, 0], w[:, 0] = 1e6 + x[:, 0], 1e-12 * w[:, 0]
    return x, w, g


def one_reader(x, w, g):
    """One filter reads a single channel, which has a hole."""
    w[0, 1:] *= 1e-9
    with_block(x[:, :1], 0)
    return x, w, g


# Each changes a plain image, filter and gradient.
HAZARDS = {
    "non_negative": lambda x, w, g: (x, w.abs(), g.abs()),
    "hole": lambda x, w, g: (with_block(x, 0), w.abs(), with_block(g.abs(), 0)),
    "fill_value": lambda x, w, g: (with_block(x, 1e20), w, with_block(g, 0)),
    **{
        f"faint_{factor}": lambda x, w, g, factor=factor: (
            faint_block(x, factor),
            w.abs(),
            faint_block(g.abs(), factor),
        )
        for factor in (0.15, 0.01, 1e-6)
    },
    **{
        f"outlier_{value}": lambda x, w, g, value=value: (with_element(x, value), w, with_element(g, value))
        for value in (100, 1e4, 1e12, math.inf, math.nan)
    },
    "infinite_weight": lambda x, w, g: (x + 1, w.index_put_(tuple(torch.tensor([[1]] * 4)), torch.tensor(math.inf)), g),
    "heavy_tails": lambda *operands: [each * (2 * torch.randn_like(each)).exp() for each in operands],
    "uneven_pixels": lambda x, w, g: (x * torch.randn_like(x[:, :1]).exp(), w, g * torch.randn_like(g[:, :1]).exp()),
    "uneven_channels": lambda x, w, g: (x * each_channel(x, 5), w, g * each_channel(g, 5)),
    "sparse_data": lambda x, w, g: (sparse(x, 0.05), w, sparse(g, 0.02)),
    "sparse_all": lambda x, w, g: (sparse(x, 0.05), sparse(w, 0.2), sparse(g, 0.001)),
    "one_gradient": lambda x, w, g: (x, w, g * with_element(torch.zeros_like(g[:, :1]), 1)),
    "interleaved": lambda x, w, g: (x * checkerboard(x), w.abs(), g.abs() * checkerboard(g)),
    "nearly_interleaved": lambda x, w, g: (x * (checkerboard(x) + 0.02), w.abs(), g.abs() * checkerboard(g)),
    "masked_filter": lambda x, w, g: (faint_block(x, 1e-3), without_taps(w), g),
    "tiny": lambda x, w, g: (faint_block(x, 1e-4) * 1e-22, w, with_block(g, 0)),
    "huge": lambda x, w, g: (x * 1e37, w * 1e-6, g * 1e-6),
    **{f"strong_corner_{others}": functools.partial(strong_corner, others=others) for others in (0.02, 0.1, 0.2, 0.5)},
    "uneven_taps": lambda x, w, g: uneven_taps(x, w, g, w),
    "uneven_positive_taps": lambda x, w, g: uneven_taps(x, w, g, 0.5 + torch.rand_like(w)),
    "other_units": other_units,
    "one_reader": one_reader,
}

if __name__ == "__main__":
    torch.save({name: on_device(name, *plain(name)) for name in SHAPES}, sys.argv[1])
