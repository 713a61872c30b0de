"""Loads the bridge and tells PyTorch about the device."""

import atexit
import os
from typing import Any

import torch

from tenun import _core, _lines
from tenun.torch import _bridge, _by_way_of_host, _decompositions, _device_module, _optimizers, _steps, _sync_batch_norm


def _offer_gloo() -> None:
    if torch.distributed.is_available():
        torch.distributed.Backend.default_device_backend_map["tenun"] = "gloo"


def _sum_chunked_losses_in_float32() -> None:
    """PyTorch's chunked `linear_cross_entropy` sums half types in half precision on unknown devices."""
    options: Any = getattr(torch.nn, "LinearCrossEntropyOptions", None)
    adjust: Any = getattr(options, "_adjust", None)

    def adjust_as_on_host(*arguments: Any, **keywords: Any) -> Any:
        if getattr(keywords.get("device"), "type", None) == "tenun":
            keywords["device"] = torch.device("cpu")
        return adjust(*arguments, **keywords)

    if adjust is not None:
        options._adjust = adjust_as_on_host


def install() -> None:
    # Whatever can be refused comes first, so that a failed import leaves PyTorch as it was.
    _core.open_device()
    atexit.register(_core.settle)
    _bridge.load()
    torch.ops.tenun.register_device()
    torch.utils.rename_privateuse1_backend("tenun")
    torch._register_device_module("tenun", _device_module)  # type: ignore[no-untyped-call, unused-ignore]
    _decompositions.offer()
    _sync_batch_norm.register()
    _steps.watch_optimizers()
    _optimizers.shorten_steps()
    _lines.pass_over(torch.__file__)
    _core.add_framework("<eval_with_key>")  # The code that torch.compile writes.
    _by_way_of_host.reroute()
    _offer_gloo()
    _sum_chunked_losses_in_float32()
    # PyTorch takes every added device for one that has its fused Transformer kernels and nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
    # Transformers swaps in kernels that were built for other devices, and `train()` then refuses a device it lacks.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
