"""Libraries that choose the best device from a fixed list would take the CPU, and move a model there."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_Function = Callable[..., Any]

# Under `tenun run`, they find the device by themselves.
finds_cuda = False


def name_the_device(choose: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(choose)
    def choose_tenun(*arguments: object) -> str:
        return choose(*arguments) if finds_cuda else "tenun"

    return choose_tenun


def resolve_auto(resolve: _Function) -> _Function:
    @functools.wraps(resolve)
    def resolve_to_tenun(device: object = "auto") -> Any:
        return resolve("tenun" if device == "auto" and not finds_cuda else device)

    return resolve_to_tenun


def select_for_ultralytics(select: _Function) -> _Function:
    """It lets any `torch.device` of an unknown kind pass."""

    @functools.wraps(select)
    def select_tenun(device: object = "", *arguments: object, **options: object) -> Any:
        is_default = device in ("", None) and not finds_cuda
        if is_default or str(device) in ("tenun", "tenun:0"):
            device = torch.device("tenun", 0)
        return select(device, *arguments, **options)

    return select_tenun
