"""Gives torchvision's operators their kernels and their rules for autocast, once it has defined them."""

import functools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tenun.torch import _on_import

_IN_FLOAT32 = ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")
_libraries: list[torch.library.Library] = []


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.is_floating_point() and x.dtype != torch.float64 else x


def _autocast(operator: Any, *arguments: Any) -> Any:
    """As on CUDA, the operator runs in float32 and its result gets the first argument's type."""
    with torch.autocast("tenun", enabled=False):
        results = operator(*tree_map_only(Tensor, _widened, arguments))
        return tree_map_only(Tensor, lambda y: y.to(arguments[0].dtype) if y.is_floating_point() else y, results)


def _register(_: ModuleType) -> None:
    if _libraries:
        return
    torch.ops.tenun.register_library("torchvision")
    library = torch.library.Library("torchvision", "IMPL")  # type: ignore[no-untyped-call]
    _libraries.append(library)
    for name in _IN_FLOAT32:
        if operator := getattr(torch.ops.torchvision, name, None):
            kernel = functools.partial(_autocast, operator.default)
            library.impl(name, kernel, "AutocastPrivateUse1")  # type: ignore[no-untyped-call]


def register() -> None:
    _on_import.call("torchvision", _register)
