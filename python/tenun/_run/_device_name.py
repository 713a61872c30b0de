"""The one name by which the script and all its packages know the device.

That is the name by which the program last placed a tensor, such as `cuda:0`. PyTorch's own code and Tenun's see the
real device, or they would reach for cuDNN and the like.
"""

import functools
import re
from collections.abc import Callable
from sys import _getframe
from typing import Any

import torch

from tenun._run import _own_name, _stand_in
from tenun._run._callers import is_outsider

REAL_TYPE = torch.device
DEVICE_TYPES = (str, REAL_TYPE)
_FOREIGN = re.compile(r"(cuda|mps|xla)(:\d+)?")
_CUDA = torch.device("cuda", 0)

real_device: Callable[[torch.Tensor], torch.device] = vars(torch._C.TensorBase)["device"].__get__

_asked: torch.device | None = None
# The same, unless the program knows the device as "tenun".
_shown: torch.device | None = None


@functools.cache
def _foreign(device: str | torch.device) -> torch.device | None:
    match = _FOREIGN.fullmatch(str(device))
    return REAL_TYPE(match[1] + (match[2] or ":0")) if match else None


def rename(device: Any) -> Any:
    return "tenun" if type(device) in DEVICE_TYPES and _foreign(device) else device


def rename_with_index(device: Any) -> Any:
    return "tenun:0" if type(device) in DEVICE_TYPES and _foreign(device) else device


def place(device: Any) -> Any:
    """Renames the device of a new tensor. A number stands for a device of the accelerator's kind."""
    global _asked, _shown
    if type(device) is int and device >= 0:
        device = f"{(_asked or _CUDA).type}:{device}"
    if type(device) not in DEVICE_TYPES or (foreign := _foreign(device)) is None:
        return device
    if _shown is not None or not _own_name.is_known:
        _shown = foreign
    _asked = foreign
    return "tenun"


def show() -> None:
    _show_in_tensors()
    _show_in_text()
    _show_in_functions()
    torch.device = _stand_in.for_class(REAL_TYPE, _make_device)  # type: ignore[misc]
    torch.jit._builtins._register_builtin(torch.device, "aten::device")
    torch.serialization.register_package(15, _tag_storage, _restore_storage)  # Before CUDA's own, at 20.


def _show_in_tensors() -> None:
    # Optimizers read these for each weight, so each call in here shows in the time of a small step.
    def shown(real: Callable[[Any], torch.device]) -> property:
        def device(self: object) -> torch.device:
            if is_outsider(_getframe(1).f_code.co_filename) and _shown and real(self).type == "tenun":
                return _shown
            return real(self)

        return property(device)

    def is_on(kind: str) -> property:
        def answer(self: torch.Tensor) -> bool:
            is_asked = is_outsider(_getframe(1).f_code.co_filename) and _asked is not None and _asked.type == kind
            return is_asked and real_device(self).type == "tenun"

        return property(answer)

    kinds = {f"is_{kind}": is_on(kind) for kind in ("cuda", "mps", "xla")}
    for name, member in {"device": shown(real_device), **kinds}.items():
        setattr(torch.Tensor, name, member)
    of_storage = vars(torch._C.StorageBase)["device"].__get__
    torch.UntypedStorage.device = shown(of_storage)  # type: ignore[assignment]


def _show_in_text() -> None:
    describe: Callable[..., str] = torch._tensor_str._str

    @functools.wraps(describe)
    def describe_as_shown(*arguments: object, **options: object) -> str:
        text = describe(*arguments, **options)
        return text.replace("device='tenun:0'", f"device='{_shown}'") if _shown else text

    torch._tensor_str._str = describe_as_shown


def in_type_name(name: str) -> str:
    """Of a name such as `torch.tenun.FloatTensor`."""
    return name.replace(".tenun.", f".{_shown.type}.") if _shown else name


def _as_accelerator(device: Any, caller: str) -> Any:
    """A program that asks for the accelerator before it has placed a tensor is told of `cuda`."""
    is_renamed = _shown is not None or not _own_name.is_known
    if is_renamed and is_outsider(caller) and device is not None and device.type == "tenun":
        return REAL_TYPE((_shown or _CUDA).type, device.index)
    return device


def _show_in_functions() -> None:
    def showing(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: object, **options: object) -> Any:
            return _as_accelerator(function(*arguments, **options), _getframe(1).f_code.co_filename)

        return call

    torch.accelerator.current_accelerator = showing(torch.accelerator.current_accelerator)
    torch.get_default_device = showing(torch.get_default_device)


def _make_device(*arguments: Any, **options: Any) -> Any:
    """PyTorch takes a bare number for a device of its accelerator."""
    device = REAL_TYPE(*arguments, **options)
    is_numbered = len(arguments) == 1 and type(arguments[0]) is int
    return _as_accelerator(device, _getframe(1).f_code.co_filename) if is_numbered else device


def _tag_storage(storage: Any) -> str | None:
    """A checkpoint says what it would have said without Tenun, and so loads where the script runs by itself."""
    return str(_asked) if _asked and storage.device.type == "tenun" else None


def _restore_storage(storage: Any, location: str) -> Any:
    return storage.to(device=location) if _foreign(location) else None
