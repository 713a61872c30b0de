"""Loads the bridge and tells PyTorch about the device, through its extension points and then through `_patches`."""

import atexit

import torch

from tenun import _core, _lines
from tenun.torch import (
    _bridge,
    _by_way_of_host,
    _decompositions,
    _device_module,
    _fused_transformer,
    _lightning,
    _patches,
    _steps,
    _sync_batch_norm,
    _threads,
    _torchvision,
)


def install() -> None:
    # Opening a GPU compiles its self-test, on as many threads as the program allows.
    _threads.adopt_earlier_count()
    # Whatever can be refused comes first, so that a failed import leaves PyTorch as it was.
    _core.open_device()
    atexit.register(_core.drain)
    _bridge.load()
    torch.ops.tenun.register_device()
    torch.utils.rename_privateuse1_backend("tenun")
    torch._register_device_module("tenun", _device_module)  # type: ignore[no-untyped-call, unused-ignore]
    torch.utils.generate_methods_for_privateuse1_backend()
    _decompositions.offer()
    _fused_transformer.register()
    _sync_batch_norm.register()
    _torchvision.register()
    _lightning.register()
    _steps.register_interrupt()
    _lines.pass_over(torch.__file__)
    _core.add_framework("<eval_with_key>")  # The code that torch.compile writes.
    _by_way_of_host.register_reductions()
    if torch.distributed.is_available():
        torch.distributed.Backend.default_device_backend_map["tenun"] = "gloo"
    _patches.apply()
