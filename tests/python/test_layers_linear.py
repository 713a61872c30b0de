"""Matrix products, convolutions and pooling."""

import itertools
from contextlib import nullcontext
from functools import partial
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from layer_checks import FLOATS, assert_agrees, assert_refused, assert_same_strides, randn
from torch._dynamo import compiled_autograd
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

PRODUCTS = [
    (torch.dot, [(5,), (5,)]),
    (torch.mv, [(3, 5), (5,)]),
    (torch.mm, [(3, 5), (5, 7)]),
    (torch.mm, [(3, 0), (0, 2)]),
    (torch.mm, [(0, 3), (3, 2)]),
    (torch.bmm, [(2, 3, 5), (2, 5, 1)]),
    (partial(torch.addmv, beta=0.5, alpha=-2), [(3,), (3, 5), (5,)]),
    (torch.addmm, [(7,), (3, 5), (5, 7)]),
    (partial(torch.addmm, beta=3), [(3, 1), (3, 0), (0, 7)]),
    (partial(torch.baddbmm, alpha=0.25), [(3, 4), (2, 3, 5), (2, 5, 4)]),
]


@pytest.mark.parametrize(("product", "shapes"), PRODUCTS)
def test_products(product, shapes):
    assert_agrees(product, *(randn(*shape) for shape in shapes))


@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_in_each_floating_type(dtype):
    assert_agrees(F.linear, randn(3, 9, dtype=dtype), randn(4, 9, dtype=dtype), randn(4, dtype=dtype))


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("rows", [(), (1,), (3,), (1, 3), (2, 3), (2, 1, 3), (0,)])
def test_linear_of_any_rank(rows, has_bias, order):
    shapes = [(*rows, 5), (4, 5), (4,)][: 2 + has_bias]
    arguments = [randn(*shape, dtype=torch.float64) for shape in shapes]
    assert_agrees(lambda *x: F.linear(*x).movedim(0, -1).sin(), *arguments, order=order)


def linear_leaves(device: str, wanted: tuple[bool, ...] = (True, True, True)) -> list[torch.Tensor]:
    shapes = [(2, 3, 5), (4, 5), (4,)]
    return [randn(*shape).to(device).requires_grad_(is_wanted) for shape, is_wanted in zip(shapes, wanted, strict=True)]


@pytest.mark.parametrize("written", range(3))
@pytest.mark.parametrize("wanted", list(itertools.product([False, True], repeat=3))[1:])
def test_a_write_spoils_linear_only_if_a_gradient_reads_it(wanted, written):
    def gradients(device):
        leaves = linear_leaves(device, wanted)
        loss = F.linear(*leaves).sum()
        leaves[written].detach().add_(1)
        try:
            loss.backward()
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            return None
        return [leaf.grad.cpu() for leaf in leaves if leaf.requires_grad]

    torch.testing.assert_close(gradients("tenun"), gradients("cpu"))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("replaced", [0, 1])
def test_linear_differentiates_the_data_that_it_saw(replaced, create_graph):
    def gradients(device):
        leaves = linear_leaves(device, [True] * 3)
        loss = F.linear(*leaves).square().sum()
        leaves[replaced].data = leaves[replaced].data.sign()
        first = torch.autograd.grad(loss, leaves, create_graph=create_graph)
        second = torch.autograd.grad(sum(x.square().sum() for x in first), leaves) if create_graph else ()
        return [x.detach().cpu() for x in (*first, *second)]

    torch.testing.assert_close(gradients("tenun"), gradients("cpu"), rtol=1e-4, atol=1e-4)


def batched_gradients(output, leaves, weights):
    return torch.autograd.grad(output, leaves, weights, is_grads_batched=True)


def mapped_gradients(output, leaves, weights):
    return torch.vmap(partial(torch.autograd.grad, output, leaves))(weights)


def tangents_of_gradients(output, leaves, weights):
    with forward_ad.dual_level():
        gradients = torch.autograd.grad(output, leaves, forward_ad.make_dual(*weights))
        return [forward_ad.unpack_dual(gradient).tangent for gradient in gradients]


def counted_gradients(output, leaves, weights):
    with FlopCounterMode(display=False) as counter:
        gradients = torch.autograd.grad(output, leaves, weights[0])
    return [*gradients, torch.tensor(counter.get_total_flops())]


def compiled_gradients(output, leaves, weights):
    with compiled_autograd._enable(torch.compile(backend="eager")):
        output.backward(weights[0])
    return [leaf.grad for leaf in leaves]


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize(
    "way", [batched_gradients, mapped_gradients, tangents_of_gradients, counted_gradients, compiled_gradients]
)
def test_the_backward_pass_of_linear_can_be_transformed(way):
    def results(device):
        leaves = linear_leaves(device)
        return [result.cpu() for result in way(F.linear(*leaves), leaves, randn(2, 2, 3, 4).to(device))]

    torch.testing.assert_close(results("tenun"), results("cpu"))


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_of_linear_may_be_watched_in_one_pass_only(watched):
    def gradients(device):
        leaves = [randn(*shape).to(device).requires_grad_() for shape in [(3, 4), (4, 4), (4,)]]
        modes = {"forward": nullcontext(), "backward": nullcontext(), watched: FlopCounterMode(display=False)}
        with modes["forward"]:
            loss = checkpoint(F.linear, *leaves, use_reentrant=False).sin().sum()
        with modes["backward"]:
            loss.backward()
        return [leaf.grad.cpu() for leaf in leaves]

    torch.testing.assert_close(gradients("tenun"), gradients("cpu"))


def test_integer_products_keep_every_bit():
    a, b = torch.tensor([[2**53 + 1, 3]]), torch.tensor([[1], [2]])
    assert_agrees(partial(torch.addmm, beta=2**53 + 1, alpha=3), torch.tensor([1]), a, b, order=0)


def test_a_beta_of_zero_hides_the_addend():
    assert_agrees(partial(torch.addmm, beta=0), torch.tensor([nan, inf]), randn(3, 4), randn(4, 2), order=0)


@pytest.mark.parametrize(
    ("product", "arguments", "message"),
    [
        (torch.mm, [randn(2, 3), randn(4, 5)], r"f32\[2,3\] by f32\[4,5\]: inner sizes 3 and 4 differ"),
        (torch.mm, [randn(2, 3), randn(3, 5).double()], "one numeric type"),
        (torch.mm, [randn(2, 3) > 0, randn(3, 5) > 0], "one numeric type"),
        (torch.mm, [randn(2, 3), randn(3)], "ranks 2 and 2"),
        (torch.bmm, [randn(1, 2, 3), randn(4, 3, 5)], "does not broadcast"),
        (torch.addmm, [randn(4, 2, 5), randn(2, 3), randn(3, 5)], "addend"),
    ],
)
def test_products_refuse(product, arguments, message):
    assert_refused(product, *arguments, match=message)


@pytest.mark.parametrize(("size", "stride", "dilation"), list(itertools.product([1, 2, 3, 4], [1, 2, 3, 4], [1, 2])))
def test_every_phase_of_a_strided_convolution(size, stride, dilation):
    options = {"stride": stride, "dilation": dilation, "padding": (size + stride) % 3}
    assert_agrees(partial(F.conv1d, **options), randn(1, 2, 10), randn(2, 2, size))
    transposed = partial(F.conv_transpose1d, output_padding=max(stride, dilation) - 1, **options)
    assert_agrees(transposed, randn(1, 2, 5), randn(2, 2, size))


@pytest.mark.parametrize(
    ("convolution", "image", "weight", "channels"),
    [
        (partial(F.conv2d, padding=1), (2, 3, 5, 4), (4, 3, 3, 3), 4),
        (partial(F.conv2d, stride=(2, 3), padding=(1, 2), dilation=(1, 2)), (2, 2, 6, 7), (3, 2, 2, 3), 3),
        (partial(F.conv2d, stride=2, padding=1, groups=3), (2, 3, 6, 5), (3, 1, 3, 3), 3),
        (partial(F.conv2d, groups=2), (1, 4, 4, 4), (6, 2, 3, 1), 6),
        (partial(F.conv2d, stride=5, padding=3), (1, 2, 1, 2), (2, 2, 1, 2), 2),
        (partial(F.conv3d, stride=(1, 2, 2), padding=1), (1, 2, 3, 4, 5), (2, 2, 2, 3, 2), 2),
        (partial(F.conv_transpose2d, stride=2, padding=1, output_padding=1, groups=2), (2, 4, 3, 2), (4, 3, 3, 4), 6),
        (partial(F.conv_transpose3d, stride=2), (1, 2, 2, 3, 2), (2, 3, 2, 2, 2), 3),
    ],
)
def test_convolutions(convolution, image, weight, channels):
    assert_agrees(convolution, randn(*image), randn(*weight), randn(channels))


@pytest.mark.parametrize("dtype", FLOATS)
def test_convolution_in_each_floating_type(dtype):
    arguments = randn(2, 2, 5, 5, dtype=dtype), randn(3, 2, 3, 3, dtype=dtype), randn(3, dtype=dtype)
    assert_agrees(partial(F.conv2d, stride=2, padding=1), *arguments)


def test_convolution_twice_differentiated():
    assert_agrees(partial(F.conv2d, stride=2, padding=1), randn(2, 2, 5, 4), randn(3, 2, 3, 3), order=2)


@pytest.mark.parametrize(
    ("convolution", "arguments", "message"),
    [
        (F.conv2d, [randn(1, 2, 4, 4), randn(3, 2, 3, 3).double()], "one numeric type"),
        (F.conv2d, [randn(1, 2, 4, 4), randn(3, 2, 3, 3), randn(3).double()], "bias"),
        (partial(F.conv_transpose2d, output_padding=1), [randn(1, 2, 4, 4), randn(2, 2, 3, 3)], "output padding"),
        (partial(F.conv_transpose2d, padding=4), [randn(1, 2, 4, 4), randn(2, 2, 3, 3)], "padding"),
    ],
)
def test_convolutions_refuse(convolution, arguments, message):
    assert_refused(convolution, *arguments, match=message)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 0), (2, 2, 1), (3, 2, 1), (3, 1, 1), (2, 3, 0), ((3, 2), (2, 2), (0, 1))]
)
def test_pooling_windows(size, stride, padding, ceil_mode):
    window = {"kernel_size": size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    ties = randn(2, 2, 7, 6).round()
    assert_agrees(partial(F.max_pool2d, return_indices=True, **window), ties)
    assert_agrees(partial(F.max_pool2d, return_indices=True, dilation=2, **window), ties)
    for divisor in ({}, {"count_include_pad": False}, {"divisor_override": 5}):
        assert_agrees(partial(F.avg_pool2d, **window, **divisor), randn(2, 7, 6))


def test_pooling_in_one_and_three_dimensions():
    assert_agrees(partial(F.max_pool1d, kernel_size=3, stride=2, return_indices=True), randn(2, 3, 9))
    assert_agrees(partial(F.avg_pool1d, kernel_size=3, stride=2, padding=1), randn(2, 3, 9))
    window = {"kernel_size": (2, 3, 2), "stride": (2, 2, 1), "padding": 1, "ceil_mode": True}
    assert_agrees(partial(F.max_pool3d, return_indices=True, **window), randn(1, 2, 4, 5, 3))
    assert_agrees(partial(F.avg_pool3d, count_include_pad=False, **window), randn(1, 2, 4, 5, 3))


def test_max_pooling_of_nan_and_infinity():
    x = torch.tensor([[[1, nan, -inf, -inf, 2], [nan, 5, -inf, -inf, inf], [3, 3, 0, inf, inf]]])
    for padding in (0, 1):
        assert_agrees(partial(F.max_pool2d, kernel_size=2, padding=padding, return_indices=True), x)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (3, 4), (7, 5), (9, 12), (0, 2)])
def test_adaptive_average_pooling(size):
    assert_agrees(partial(F.adaptive_avg_pool2d, output_size=size), randn(2, 2, 4, 6), order=min(*size, 1))
    assert_agrees(partial(F.adaptive_avg_pool3d, output_size=(2, *size)), randn(2, 3, 4, 6), order=min(*size, 1))


def test_average_pooling_whose_last_window_has_a_divisor_of_its_own():
    """Its gradient divides padding by padding, in lanes that are then discarded."""
    assert_agrees(partial(F.avg_pool1d, kernel_size=6, stride=3, padding=2, ceil_mode=True), randn(1, 3, 9))


POOLINGS = [
    partial(F.max_pool2d, kernel_size=3, stride=2),
    partial(F.avg_pool2d, kernel_size=2),
    partial(F.adaptive_avg_pool2d, output_size=3),
]


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling_in_other_types_and_of_no_samples(pooling):
    assert_agrees(pooling, randn(1, 2, 5, 5, dtype=torch.bfloat16))
    assert_agrees(pooling, randn(1, 2, 5, 5, dtype=torch.float64))
    assert_agrees(pooling, randn(0, 2, 5, 5))


def test_channels_last_stays_so():
    image = randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    assert_same_strides(F.conv2d, image, randn(4, 3, 2, 2))
    for pooling in POOLINGS:
        assert_same_strides(pooling, image)


@pytest.mark.parametrize(
    ("pooling", "x", "message"),
    [
        (partial(F.max_pool2d, kernel_size=5), randn(1, 2, 4, 4), "does not fit"),
        (partial(F.max_pool2d, kernel_size=2, padding=2), randn(1, 2, 4, 4), "at most half"),
        (partial(F.max_pool2d, kernel_size=2, stride=0), randn(1, 2, 4, 4), "must be positive"),
        (partial(F.max_pool2d, kernel_size=(2, 2, 2)), randn(1, 2, 4, 4), "1 or 2 entries"),
        (partial(F.max_pool2d, kernel_size=2), randn(4, 4), "3 dimensions"),
        (partial(F.max_pool2d, kernel_size=2), randn(1, 0, 4, 4), "no channels"),
        (partial(F.avg_pool2d, kernel_size=2, divisor_override=0), randn(1, 2, 4, 4), "divisor"),
        (partial(F.avg_pool3d, kernel_size=3, padding=1), randn(1, 2, 4, 4), "smaller than the kernel"),
        (partial(F.adaptive_avg_pool2d, output_size=2), randn(1, 2, 0, 4), "not empty"),
    ],
)
def test_pooling_refuses(pooling, x, message):
    assert_refused(pooling, x, match=message)
