"""PyTorch tells a device nothing of its profiler, and has it wait only where the user names the device."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_Method = Callable[..., Any]


def start_with_kernels(start: _Method) -> _Method:
    @functools.wraps(start)
    def start_after_earlier_work(self: Any) -> None:
        torch.accelerator.synchronize()
        start(self)
        torch.ops.tenun.show_kernels(True)

    return start_after_earlier_work


def stop_after_kernels(stop: _Method) -> _Method:
    @functools.wraps(stop)
    def stop_after_pending_work(self: Any, *error: object) -> Any:
        if not self.enabled:
            return stop(self, *error)
        try:
            torch.accelerator.synchronize()
        finally:
            torch.ops.tenun.show_kernels(False)
            result = stop(self, *error)
        return result

    return stop_after_pending_work
