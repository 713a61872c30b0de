"""The parts of PyTorch that would reach for a tensor's memory, which here they find in a copy on the host."""

import functools
import multiprocessing.context
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils.dlpack import DLDeviceType


def format_elements(original: Callable[[torch.Tensor, int], str]) -> Callable[[torch.Tensor, int], str]:
    @functools.wraps(original)
    def format_on_host(self: torch.Tensor, indent: int) -> str:
        return original(self.cpu() if self.device.type == "tenun" else self, indent)

    return format_on_host


def swap_bytes(swap: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
    def swap_on_host(self: Any, element_size: int) -> None:
        if self.device.type != "tenun":
            return swap(self, element_size)
        host = self.cpu()
        swap(host, element_size)
        self.copy_(host)
        return None

    return swap_on_host


def refuse_sharing(share: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(share)
    def share_on_host(self: Any, *arguments: object, **options: object) -> Any:
        if self.device.type == "tenun":
            raise RuntimeError(
                "processes cannot share a tensor on tenun. Use torch.distributed, or keep it on the CPU."
            )
        return share(self, *arguments, **options)

    return share_on_host


def name_dlpack_device(name: Callable[[torch.Tensor], Any]) -> Callable[[torch.Tensor], Any]:
    @functools.wraps(name)
    def name_any_device(self: torch.Tensor) -> Any:
        return (DLDeviceType.kDLExtDev, 0) if self.device.type == "tenun" else name(self)

    return name_any_device


def import_dlpack(convert: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(convert)
    def convert_any_view(ext_tensor: object, **options: object) -> torch.Tensor:
        if not (isinstance(ext_tensor, torch.Tensor) and ext_tensor.device.type == "tenun"):
            return convert(ext_tensor, **options)
        copy = convert(ext_tensor.clone(), **options)
        is_shared = copy.device.type == "tenun" and not options.get("copy")
        return ext_tensor.detach() if is_shared else copy

    return convert_any_view


def register_reductions() -> None:
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _reduce_for_another_process)


def _reduce_for_another_process(tensor: torch.Tensor) -> Any:
    """Processes cannot share the device's memory, so a queue or a loader's worker passes on a copy."""
    if tensor.device.type != "tenun":
        return reductions.reduce_tensor(tensor)  # type: ignore[no-untyped-call]
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    try:
        host = tensor.detach().cpu()
        # Nothing would keep the copy's shared memory open until a new process has started.
        is_starting = multiprocessing.context.get_spawning_popen() is not None
        return _arrive, (pickle.dumps(host) if is_starting else host, tensor.requires_grad, is_parameter)
    except (RuntimeError, IndexError) as error:
        # A queue pickles on a thread of its own, where an error would leave the receiver waiting for ever.
        return _fail, (f"another process could not send a tensor: {error}",)


def _arrive(sent: torch.Tensor | bytes, requires_grad: bool, is_parameter: bool) -> torch.Tensor:
    host: torch.Tensor = pickle.loads(sent) if isinstance(sent, bytes) else sent
    tensor = host.to("tenun")
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _fail(message: str) -> None:
    raise RuntimeError(message)
