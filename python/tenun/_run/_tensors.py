"""Tensors that are meant for `cuda`, `mps` or `xla` are made on the device.

A `torch.device` keeps the type that the script gave it, and is translated by each function that takes one. Those
functions are wrapped one by one, since a `TorchFunctionMode` would slow every operator down.
"""

import functools
import re
from collections.abc import Callable
from sys import _getframe
from types import ModuleType
from typing import Any

import torch
from torch.utils import _device

from tenun._run._callers import is_script

_FOREIGN = re.compile(r"(cuda|mps|xla)(:\d+)?")
_DEVICES = (str, torch.device)
_PLACE_TENSORS = {
    torch: "empty_like zeros_like ones_like full_like rand_like randn_like randint_like normal from_file",
    torch.Tensor: "to new new_empty new_empty_strided new_zeros new_ones new_full new_tensor",
    torch.UntypedStorage: "to",
    _device.DeviceContext: "__init__",
}
_NAME_A_DEVICE = {
    torch: "is_autocast_enabled set_autocast_enabled get_autocast_dtype set_autocast_dtype",
    torch.accelerator: "_get_device_index",
    torch.accelerator.memory: "_get_device_index",
    torch.amp: "custom_fwd custom_bwd",
    torch.autocast: "__init__",
    torch.amp.GradScaler: "__init__",
}
_TYPED_TENSORS = {
    f"{kind}Tensor": getattr(torch, f"{kind}Tensor")
    for kind in ("Half", "BFloat16", "Float", "Double", "Bool", "Byte", "Char", "Short", "Int", "Long")
}

# Where the script has last placed a tensor, and so takes all of them to be.
_asked: torch.device | None = None


def redirect() -> None:
    _wrap_factories()
    for table, translate in ((_PLACE_TENSORS, _place), (_NAME_A_DEVICE, _rename)):
        for owner, names in table.items():
            for name in names.split():
                _wrap(owner, name, translate)
    torch.Tensor.cuda = _cuda  # type: ignore[method-assign, assignment]
    torch.UntypedStorage.cuda = lambda self, *_, **__: self.to(device="cuda")  # type: ignore[method-assign]
    torch.Generator = _StandIn("Generator", (), {"__module__": "torch"})  # type: ignore[misc, assignment]
    torch.serialization.register_package(15, _tag_storage, _restore_storage)  # Before CUDA's own, at 20.
    _ask_about_autocast_on_device()
    _offer_typed_tensors()
    _show_what_was_asked()


@functools.cache
def _foreign(device: str | torch.device) -> torch.device | None:
    match = _FOREIGN.fullmatch(str(device))
    return torch.device(match[1] + (match[2] or ":0")) if match else None


def _rename(device: Any) -> Any:
    return "tenun" if type(device) in _DEVICES and _foreign(device) else device


def _place(device: Any) -> Any:
    global _asked
    if type(device) not in _DEVICES or (foreign := _foreign(device)) is None:
        return device
    _asked = foreign
    return "tenun"


def _translating(function: Callable[..., Any], translate: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        for name in ("device", "device_type"):
            if name in options:
                options[name] = translate(options[name])
        return function(*[translate(x) if type(x) in _DEVICES else x for x in arguments], **options)

    return call


def _wrap(owner: object, name: str, translate: Callable[[Any], Any]) -> None:
    function = getattr(owner, name)
    setattr(owner, name, wrapper := _translating(function, translate))
    if isinstance(owner, ModuleType):  # Pickling finds a function by these.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    if operator := torch.jit._builtins._find_builtin(function):  # type: ignore[no-untyped-call]
        torch.jit._builtins._register_builtin(wrapper, operator)


def _wrap_factories() -> None:
    factories = set(map(id, _device._device_constructors()))
    for module in (torch, torch.fft):
        for name in [name for name, value in vars(module).items() if id(value) in factories]:
            _wrap(module, name, _place)


def _cuda(self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    return self.to(torch.device("cuda", device) if isinstance(device, int) else device or "cuda", **options)


class _StandIn(type):
    """Of `torch.Generator`, whose constructor cannot be wrapped."""

    __call__ = staticmethod(_translating(torch.Generator, _rename))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


def _tag_storage(storage: Any) -> str | None:
    """A checkpoint says what it would have said without Tenun, and so loads where the script runs by itself."""
    return str(_asked) if _asked and storage.device.type == "tenun" else None


def _restore_storage(storage: Any, location: str) -> Any:
    return storage.to(device=location) if _foreign(location) else None


def _ask_about_autocast_on_device() -> None:
    """These forms name no device, and mean `cuda`."""
    is_enabled = torch.is_autocast_enabled
    torch.is_autocast_enabled = lambda device_type="tenun": is_enabled(device_type)
    torch.jit._builtins._register_builtin(torch.is_autocast_enabled, "aten::is_autocast_enabled")
    torch.get_autocast_gpu_dtype = lambda: torch.get_autocast_dtype("tenun")


class _TypedTensor(type):
    """Of `torch.cuda.FloatTensor` and its like, which older scripts call, and pass to `Tensor.type`."""

    on_host: Any

    def __call__(cls, *arguments: Any) -> Any:
        return cls.on_host(*[x.cpu() if isinstance(x, torch.Tensor) else x for x in arguments]).cuda()

    def __instancecheck__(cls, instance: Any) -> bool:
        return torch.is_tensor(instance) and (instance.device.type, instance.dtype) == ("tenun", cls.on_host.dtype)


def _offer_typed_tensors() -> None:
    dtypes: dict[object, torch.dtype] = {}
    for name, on_host in _TYPED_TENSORS.items():
        setattr(torch.cuda, name, kind := _TypedTensor(name, (), {"on_host": on_host, "__module__": "torch.cuda"}))
        dtypes[kind] = dtypes[f"torch.cuda.{name}"] = on_host.dtype
    convert: Callable[..., Any] = torch.Tensor.type
    set_default: Callable[[Any], None] = torch.set_default_tensor_type

    def convert_on_device(self: torch.Tensor, dtype: object = None, *arguments: object, **options: object) -> Any:
        return self.to("cuda", dtypes[dtype]) if dtype in dtypes else convert(self, dtype, *arguments, **options)

    def set_default_on_device(kind: object) -> None:
        set_default(getattr(kind, "on_host", str(kind).replace(".cuda", "")) if kind in dtypes else kind)
        torch.set_default_device("cuda" if kind in dtypes else None)

    torch.Tensor.type = convert_on_device  # type: ignore[method-assign, assignment]
    torch.set_default_tensor_type = set_default_on_device


def _show_what_was_asked() -> None:
    """Only to the script. Packages work on any device that they do not know, but may have CUDA kernels of their own."""
    real_device: Callable[[torch.Tensor], torch.device] = vars(torch._C.TensorBase)["device"].__get__

    # Optimizers read these for each weight, so each call in here shows in the time of a small step.
    def device(self: torch.Tensor) -> torch.device:
        if is_script(_getframe(1).f_code.co_filename) and _asked and real_device(self).type == "tenun":
            return _asked
        return real_device(self)

    def is_on(kind: str) -> property:
        def answer(self: torch.Tensor) -> bool:
            is_asked = is_script(_getframe(1).f_code.co_filename) and _asked is not None and _asked.type == kind
            return is_asked and real_device(self).type == "tenun"

        return property(answer)

    kinds = {f"is_{kind}": is_on(kind) for kind in ("cuda", "mps", "xla")}
    for name, shown in {"device": property(device), **kinds}.items():
        setattr(torch.Tensor, name, shown)
