"""Keeps `torch.compile` from compiling a replacement for a function of PyTorch's that it would have passed over."""

from collections.abc import Callable
from typing import Any

import torch


def pass_over(function: Callable[..., Any], *, with_callees: bool) -> None:
    """Costs nothing at a call, unlike `torch.compiler.disable`."""
    frames: Any = torch._C._dynamo.eval_frame
    for_callees = frames._FrameAction.SKIP if with_callees else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, for_callees))
