"""PyTorch tells a device nothing of its profiler, and has it wait only where the user names the device."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

_Method = Callable[..., Any]


def start_with_kernels(start: _Method) -> _Method:
    @functools.wraps(start)
    def start_after_earlier_work(self: Any) -> None:
        torch.accelerator.synchronize()
        torch.ops.tenun.show_kernels(True)
        try:
            start(self)
        except BaseException:
            torch.ops.tenun.show_kernels(False)
            raise

    return start_after_earlier_work


def stop_after_kernels(stop: _Method) -> _Method:
    @functools.wraps(stop)
    def stop_after_pending_work(self: Any, *error: object) -> None:
        if not self.enabled:
            stop(self, *error)
            return
        with contextlib.ExitStack() as later:
            later.callback(torch.ops.tenun.show_kernels, False)
            later.callback(stop, self, *error)
            torch.accelerator.synchronize()

    return stop_after_pending_work
