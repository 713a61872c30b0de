"""Tensors that are meant for `cuda`, `mps` or `xla` are made on the device.

A `torch.device` keeps the type that the script gave it, and is translated by each function that takes one. Those
functions are wrapped one by one, since a `TorchFunctionMode` would slow every operator down.
"""

import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils import _device

from tenun._run import _stand_in
from tenun._run._device_name import DEVICE_TYPES, in_type_name, place, rename, rename_with_index

# Their first argument is a tensor, whose subclass may override them.
_PLACE_LIKE_A_TENSOR = {
    torch: "empty_like zeros_like ones_like full_like rand_like randn_like randint_like normal",
    torch.Tensor: "new new_empty new_empty_strided new_zeros new_ones new_full new_tensor",
}
_PLACE_TENSORS = {
    torch: "from_file from_dlpack",
    torch.UntypedStorage: "to",
    _device.DeviceContext: "__init__",
}
_NAME_A_DEVICE = {
    torch: "is_autocast_enabled set_autocast_enabled get_autocast_dtype set_autocast_dtype",
    torch.amp: "custom_fwd custom_bwd",
    torch.autocast: "__init__",
    torch.amp.GradScaler: "__init__",
}
_TYPED_TENSORS = {
    f"{kind}Tensor": getattr(torch, f"{kind}Tensor")
    for kind in ("Half", "BFloat16", "Float", "Double", "Bool", "Byte", "Char", "Short", "Int", "Long")
}


def redirect() -> None:
    _wrap_factories()
    for table, translate in ((_PLACE_TENSORS, place), (_NAME_A_DEVICE, rename)):
        for owner, names in table.items():
            for name in names.split():
                _wrap(owner, name, translate)
    for owner, names in _PLACE_LIKE_A_TENSOR.items():
        for name in names.split():
            _wrap(owner, name, place, _overridable)
    torch.nn.Module.to = _moving(torch.nn.Module.to)  # type: ignore[method-assign]
    torch.Tensor.to = _overridable(_moving(torch.Tensor.to))  # type: ignore[method-assign]
    torch.Tensor.cuda = _overridable(functools.wraps(torch.Tensor.cuda)(_cuda))  # type: ignore[method-assign]
    # Lazy modules have a list of the methods that their parameters allow.
    UninitializedTensorMixin._allowed_methods += [torch.Tensor.to, torch.Tensor.cuda]
    for name in ("_make_subclass", "_make_wrapper_subclass"):
        setattr(torch.Tensor, name, staticmethod(_translating(getattr(torch.Tensor, name), place)))
    torch.UntypedStorage.cuda = lambda self, *_, **__: self.to(device="cuda")  # type: ignore[method-assign]
    for name in ("Generator", "Event", "Stream"):
        real = getattr(torch, name)
        setattr(torch, name, _stand_in.for_class(real, _translating(real, rename_with_index)))
    for name in ("torch.accelerator", "torch.accelerator.memory", "torch.accelerator.random"):
        if module := sys.modules.get(name):
            _wrap(module, "_get_device_index", rename_with_index)
    _ask_about_autocast_on_device()
    _offer_typed_tensors()


def _translating(function: Callable[..., Any], translate: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        for name in ("device", "device_type", "device_for_backend_keys"):
            if name in options:
                options[name] = translate(options[name])
        return function(*[translate(x) if type(x) in DEVICE_TYPES else x for x in arguments], **options)

    return call


def _moving(to: Callable[..., Any]) -> Callable[..., Any]:
    """Only here does a positional number name a device."""

    @functools.wraps(to)
    def move(self: object, *arguments: Any, **options: Any) -> Any:
        if arguments:
            return to(self, place(arguments[0]), *arguments[1:], **options)
        if "device" in options:
            options["device"] = place(options["device"])
        return to(self, **options)

    return move


def _overridable(function: Callable[..., Any], *, by_subclasses: bool = True) -> Callable[..., Any]:
    """A `__torch_function__` must be handed the function that now stands under the name, or it would not know it."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        first = arguments[0] if by_subclasses and arguments else None
        if has_torch_function_unary(first):  # Under a mode, that holds for any object.
            return handle_torch_function(call, (first,), *arguments, **options)
        return function(*arguments, **options)

    return call


def _wrap(owner: object, name: str, translate: Callable[[Any], Any], adapt: Callable[[Any], Any] | None = None) -> None:
    function = getattr(owner, name)
    wrapper = _translating(function, translate)
    if adapt is not None:
        wrapper = adapt(wrapper)
    setattr(owner, name, wrapper)
    if isinstance(owner, ModuleType):  # Pickling finds a function by these.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    if operator := torch.jit._builtins._find_builtin(function):  # type: ignore[no-untyped-call]
        torch.jit._builtins._register_builtin(wrapper, operator)


def _wrap_factories() -> None:
    factories = set(map(id, _device._device_constructors()))
    for module in (torch, torch.fft):
        for name in [name for name, value in vars(module).items() if id(value) in factories]:
            _wrap(module, name, place, functools.partial(_overridable, by_subclasses=False))
    _device._device_constructors.cache_clear()  # By these, a default device knows the functions that it applies to.


def _cuda(self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda", **options)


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
        if dtype is None:
            return in_type_name(convert(self))
        if dtype in dtypes:
            return self.to("cuda", dtypes[dtype])
        return convert(
            self, re.sub(r"\.(mps|xla)\.", ".tenun.", dtype) if isinstance(dtype, str) else dtype, *arguments, **options
        )

    def set_default_on_device(kind: object) -> None:
        set_default(getattr(kind, "on_host", str(kind).replace(".cuda", "")) if kind in dtypes else kind)
        torch.set_default_device("cuda" if kind in dtypes else None)

    torch.Tensor.type = convert_on_device  # type: ignore[method-assign, assignment]
    torch.set_default_tensor_type = set_default_on_device
