"""Hugging Face's libraries take PyTorch's accelerator in some places, and know a fixed list of devices in others."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_Function = Callable[..., Any]


def follow_accelerate(choose_device: _Function) -> _Function:
    @functools.wraps(choose_device)
    def choose_as_accelerate(self: Any) -> Any:
        device = choose_device(self)
        of_accelerate: Any = getattr(self.distributed_state, "device", device)
        if device.type != "cpu" or of_accelerate.type != "tenun" or self.use_cpu:
            return device
        self._n_gpu = 1
        return torch.device("tenun", 0)

    return choose_as_accelerate


def kernelize(original: _Function) -> _Function:
    """Given the device rather than its name, it finds no kernels and keeps each layer's own code."""

    @functools.wraps(original)
    def kernelize_anywhere(*arguments: object, **options: object) -> Any:
        if options.get("device") == "tenun":
            options["device"] = torch.device("tenun")
        return original(*arguments, **options)

    return kernelize_anywhere


def takes_grouped_heads(original: _Function) -> _Function:
    @functools.wraps(original)
    def takes_them(mask: object, key: torch.Tensor, *rest: object) -> Any:
        return key.device.type == "tenun" or original(mask, key, *rest)

    return takes_them


def open_weights(safe_open: Any) -> type:
    """The original is a class that cannot be derived from. This one stands for it, in `isinstance` too."""

    class Opener(type):
        def __call__(cls, filename: object, framework: str, device: object = "cpu", **options: object) -> Any:
            if str(device).partition(":")[0] != "tenun":
                return safe_open(filename, framework, device, **options)
            return _Weights(safe_open(filename, framework, "cpu", **options), torch.device(str(device)))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, (safe_open, _Weights))

        def __getattr__(cls, name: str) -> Any:
            return getattr(safe_open, name)

    return Opener(safe_open.__name__, (), {"__doc__": safe_open.__doc__})


class _Weights:
    """An open file, or a slice of a tensor in one, whose tensors are read on the host and moved."""

    def __init__(self, on_host: Any, device: torch.device) -> None:
        self._on_host = on_host
        self._device = device

    def __enter__(self) -> "_Weights":
        self._on_host.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._on_host.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._on_host, name)

    def __getitem__(self, index: object) -> Any:
        return self._on_host[index].to(self._device)

    def get_slice(self, name: str) -> "_Weights":
        return _Weights(self._on_host.get_slice(name), self._device)

    def get_tensor(self, name: str) -> Any:
        return self._on_host.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._on_host.offset_keys()}
