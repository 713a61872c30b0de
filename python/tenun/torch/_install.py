"""Loads the bridge and tells PyTorch about the device."""

import atexit
from collections.abc import Callable
from pathlib import Path

import torch
from torch.optim import optimizer

from tenun import _core
from tenun.torch import _device_module

_BRIDGE_PREFIX = "libtenun_torch-"


def _find_bridge() -> Path:
    version = torch.__version__.partition("+")[0]
    folder = Path(_core.__file__).parent
    bridges = {path.stem.removeprefix(_BRIDGE_PREFIX): path for path in folder.glob(f"{_BRIDGE_PREFIX}*.so")}
    if version not in bridges:
        built = f"for PyTorch {', '.join(sorted(bridges))}" if bridges else "without PyTorch"
        raise ImportError(
            f"Tenun was built {built}, but this is PyTorch {version}. "
            "Build Tenun again in this environment: pip install --no-build-isolation <Tenun's source folder>"
        )
    return bridges[version]


def _print_from_the_host() -> None:
    """PyTorch formats a tensor through dozens of operators, for which kernels are not worth compiling."""
    format_elements: Callable[[torch.Tensor, int], str] = torch._tensor_str._tensor_str

    def format_on_host(self: torch.Tensor, indent: int) -> str:
        return format_elements(self.cpu() if self.device.type == "tenun" else self, indent)

    torch._tensor_str._tensor_str = format_on_host


def install() -> None:
    # Whatever can be refused comes first, so that a failed import leaves PyTorch as it was.
    bridge = _find_bridge()
    _core.open_device()
    atexit.register(_core.settle)
    torch.ops.load_library(str(bridge))  # type: ignore[no-untyped-call]
    torch.ops.tenun.register_device()
    torch.utils.rename_privateuse1_backend("tenun")
    torch._register_device_module("tenun", _device_module)  # type: ignore[no-untyped-call, unused-ignore]
    optimizer.register_optimizer_step_post_hook(lambda *_: _device_module._end_step())
    _print_from_the_host()
    # PyTorch takes every added device for one that has its fused Transformer kernels and nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
