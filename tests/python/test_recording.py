"""What makes recording cheap must not change a result: graphs that nearly repeat, and the bridge's shortcuts."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import tenun.torch  # noqa: F401

NEAR_REPEATS = {
    "op": [torch.sin, torch.cos],
    "operands": [lambda x: x.sin() - x, lambda x: x - x.sin()],
    "dtype": [lambda x: x.int(), lambda x: x.long()],
    "shape": [lambda x: x[:2] * 2, lambda x: x[:3] * 2],
    "strides": [lambda x: x.sin().flip(0), lambda x: x.sin().flip(1)],
    "offset": [lambda x: x.sin()[0] * 2, lambda x: x.sin()[1] * 2],
    "padding": [lambda x: F.pad(x, (1, 0)), lambda x: F.pad(x, (0, 1))],
    "axis": [lambda x: x.cumsum(0), lambda x: x.cumsum(1)],
    "maps": [lambda x: x.sum(0), lambda x: x.sum(1)],
    "length": [lambda x: x.sin().cos(), torch.sin],
    "outputs": [lambda x: (x.sin(), x.cos())[0], lambda x: (x.sin(), x.cos())[1]],
}


@pytest.mark.parametrize("difference", NEAR_REPEATS)
def test_a_graph_that_nearly_repeats_the_last_gets_its_own_plan(difference):
    host = torch.arange(16.0).view(4, 4)
    x = host.to("tenun")
    for turn in (0, 0, 1, 1, 0, 1):
        function = NEAR_REPEATS[difference][turn]
        result = function(x)
        assert_close(result.cpu(), function(host))


def test_a_repeated_graph_spares_an_input_that_is_held_this_time():
    x = torch.zeros(8).to("tenun")
    for _ in range(3):
        x = x + 1
        x.cpu()
    held = x
    x = x + 1
    assert x.tolist() == [4] * 8
    assert held.tolist() == [3] * 8


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("batch", [(), (3,), (2, 3), (0,)])
def test_linear_without_gradients(mode, batch):
    torch.manual_seed(0)
    host = [torch.randn(2, *batch, 5), torch.randn(9, 9), torch.randn(9)]
    device = [tensor.to("tenun") for tensor in host]
    weights = [lambda w: w[:4, :5], lambda w: w.t()[2:6, 1:6]]
    biases = [lambda b: None, lambda b: b[1::2], lambda b: b[:1]]
    for weight, bias in itertools.product(weights, biases):
        with mode():
            expected, result = (F.linear(x[1], weight(w), bias(b)) for x, w, b in (host, device))
        assert result.stride() == expected.stride()
        assert_close(result.cpu(), expected)


def test_linear_still_serves_tangents_and_dispatch_modes():
    x, weight = torch.ones(2, 3, device="tenun"), torch.ones(4, 3, device="tenun")
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(F.linear(forward_ad.make_dual(x, 2 * x), weight)).tangent
        assert tangent.tolist() == [[6] * 4] * 2
    with FlopCounterMode(display=False) as counter:
        F.linear(x, weight)
    assert counter.get_total_flops() == 2 * 2 * 3 * 4


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.float32, torch.complex64])
def test_a_moved_tensor_is_a_copy_with_the_same_strides(dtype):
    host = torch.arange(6).view(2, 1, 3).to(dtype)
    for view in (lambda x: x, lambda x: x[1], lambda x: x.transpose(0, 2), torch.conj):
        source = view(host.clone())
        moved = source.to("tenun")
        source.zero_()
        moved.cpu().zero_()
        assert moved.stride() == moved.cpu().stride() == view(host).clone().stride()
        assert_close(moved.cpu(), view(host))
