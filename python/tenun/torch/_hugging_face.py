"""Hugging Face's libraries take PyTorch's accelerator in some places, and know a fixed list of devices in others."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tenun.torch import _device_module, _libraries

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


def has_bfloat16(_: Callable[[], bool]) -> Callable[[], bool]:
    """It is asked only of a `Trainer` that is not told to use the CPU, and which therefore uses the device."""
    return _device_module.is_bf16_supported


def save_generator(save: _Function) -> _Function:
    @functools.wraps(save)
    def save_with_device(trainer: Any, output_dir: str) -> None:
        save(trainer, output_dir)
        if trainer.args.device.type == "tenun":
            torch.save(_device_module.get_rng_state(), _generator_file(trainer, output_dir))

    return save_with_device


def load_generator(load: _Function) -> _Function:
    @functools.wraps(load)
    def load_with_device(trainer: Any, checkpoint: str | None) -> None:
        load(trainer, checkpoint)
        if checkpoint is not None and (file := _generator_file(trainer, checkpoint)).is_file():
            _device_module.set_rng_state(torch.load(file, weights_only=True))

    return load_with_device


def _generator_file(trainer: Any, folder: str) -> Path:
    return Path(folder, f"rng_state_tenun_{trainer.args.process_index}.pth")


def place_pipeline(initialize: _Function) -> _Function:
    signature = inspect.signature(initialize)

    @functools.wraps(initialize)
    def initialize_on_device(*arguments: object, **options: object) -> None:
        call = signature.bind(*arguments, **options)
        device, model = call.arguments.get("device"), call.arguments.get("model")
        wants_accelerator = device in (None, 0) and getattr(model, "hf_device_map", None) is None
        if wants_accelerator and not _libraries.finds_cuda:
            call.arguments["device"] = torch.device("tenun", 0)
        initialize(*call.args, **call.kwargs)

    return initialize_on_device


def detect_afresh(detect: Any) -> object:
    return staticmethod(functools.cache(inspect.unwrap(detect)))


def add_device_map(maps: list[str]) -> list[str]:
    return maps if "tenun" in maps else [*maps, "tenun"]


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
