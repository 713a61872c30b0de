"""Runs a layer on the CPU and on Tenun, and compares what comes out."""

import copy
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import tenun
import tenun.torch

# Half types are compared with the CPU's float32 result, which Tenun must equal but for rounding.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
FLOATS = list(TOLERANCES)


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The same numbers for the same shape, whichever tests ran before."""
    seed = hash(shape) % 2**31
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def _evaluate(layer: Callable[..., Any], arguments: Any, move: Callable[[Tensor], Tensor], order: int) -> list[Tensor]:
    """The results, a module's buffers, and gradients up to `order` of fixed weightings of the results."""
    arguments = tree_map_only(Tensor, lambda x: move(x).requires_grad_(order > 0 and x.is_floating_point()), arguments)
    leaves = [x for x in tree_leaves(arguments) if isinstance(x, Tensor) and x.requires_grad]
    buffers: list[Tensor] = []
    if isinstance(layer, nn.Module):
        layer = copy.deepcopy(layer)._apply(move)
        leaves += layer.parameters()
        buffers += layer.buffers()
    latest = tree_leaves(layer(*arguments))
    results = latest + buffers
    for remaining in reversed(range(order)):
        outputs = [y for y in latest if y.requires_grad]
        weights = [(randn(*y.shape) * 4).round().div(4).to(y.dtype).to(y.device) for y in outputs]
        latest = list(torch.autograd.grad(outputs, leaves, weights, create_graph=remaining > 0, materialize_grads=True))
        results += latest
    return [result.detach() for result in results]


def assert_agrees(layer: Callable[..., Any], *arguments: Any, order: int = 1) -> None:
    """Values and gradients are the CPU's, and nothing fell back to get them."""

    def widened(x: Tensor) -> Tensor:
        return x.to(torch.float32 if x.dtype in (torch.float16, torch.bfloat16) else x.dtype, copy=True)

    dtype = tree_leaves(arguments)[0].dtype
    tolerance = TOLERANCES.get(dtype, 0)
    fallbacks = tenun.stats()["fallbacks"]
    actual = _evaluate(layer, arguments, lambda x: x.to("tenun"), order)
    assert tenun.stats()["fallbacks"] == fallbacks
    assert actual[0].dtype == dtype
    for ours, theirs in zip(actual, _evaluate(layer, arguments, widened, order), strict=True):
        torch.testing.assert_close(widened(ours.cpu()), theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_same_strides(layer: Callable[..., Any], *arguments: Tensor) -> None:
    """The first result and the first argument's gradient lie in memory as they do on the CPU."""

    def strides(device: str) -> list[tuple[int, ...]]:
        moved = [x.detach().to(device).requires_grad_() for x in arguments]
        output = tree_leaves(layer(*moved))[0]
        return [output.stride(), torch.autograd.grad(output, moved[0], output.detach())[0].stride()]

    assert strides("tenun") == strides("cpu")


def assert_refused(layer: Callable[..., Any], *arguments: Any, match: str) -> None:
    """The CPU refuses the call, and so does Tenun, at the call."""
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        layer(*arguments)
    moved = tree_map_only(Tensor, lambda x: x.to("tenun"), arguments)
    with pytest.raises((RuntimeError, IndexError), match=match):
        layer(*moved)
