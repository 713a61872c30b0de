"""Runs a function of tensors on the CPU and on Tenun, and compares what comes out."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import tenun
import tenun.torch


def sample(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> Tensor:
    """Numbers of both signs, which are the same whichever tests ran before."""
    numbers = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) * 3
    return numbers > 0 if dtype == torch.bool else numbers.to(dtype)


def moved(arguments: Any, device: str) -> Any:
    return tree_map_only(Tensor, lambda x: x.detach().to(device, copy=True).requires_grad_(x.requires_grad), arguments)


def _evaluate(function: Callable[..., Any], arguments: Any, device: str) -> list[Any]:
    """The results, the arguments as the call left them, and the gradients of those that ask for one."""
    arguments = moved(arguments, device)
    results = tree_leaves(function(*arguments))
    leaves = [x for x in tree_leaves(arguments) if isinstance(x, Tensor) and x.requires_grad]
    if leaves:
        outputs = [y for y in results if y.requires_grad]
        results += torch.autograd.grad(outputs, leaves, [sample(*y.shape, seed=9).to(y) for y in outputs])
    return results + tree_leaves(arguments)


def assert_matches_cpu(function: Callable[..., Any], *arguments: Any, falls_back: bool = False) -> None:
    """Types, shapes, values, writes and gradients are the CPU's, within PyTorch's own default tolerances."""
    fallbacks = tenun.stats()["fallbacks"]
    actual = _evaluate(function, arguments, "tenun")
    assert (tenun.stats()["fallbacks"] != fallbacks) == falls_back
    assert all(x.device.type == "tenun" for x in actual if isinstance(x, Tensor))
    torch.testing.assert_close(moved(actual, "cpu"), _evaluate(function, arguments, "cpu"), equal_nan=True)


def assert_refused_like_cpu(function: Callable[..., Any], *arguments: Any) -> None:
    """The call itself raises the type of exception that the CPU raises, and changes no argument."""
    with pytest.raises((RuntimeError, IndexError, TypeError, ValueError)) as on_cpu:
        function(*moved(arguments, "cpu"))
    on_device = moved(arguments, "tenun")
    with pytest.raises(on_cpu.type):
        function(*on_device)
    torch.testing.assert_close(moved(on_device, "cpu"), arguments, rtol=0, atol=0, equal_nan=True)
