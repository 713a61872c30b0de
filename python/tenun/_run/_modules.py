"""`torch.cuda` and `torch.mps` describe and control the device."""

import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from tenun import _core
from tenun._run import _callers
from tenun.torch import _device_module as _tenun

_Function = Callable[..., Any]

# Scripts take this to mean that bfloat16 works.
_CAPABILITY = (8, 0)


class _Event(torch.Event):
    def __new__(cls, enable_timing: bool = False, *_: object, **__: object) -> Any:
        return torch.Event("tenun", enable_timing=enable_timing)  # Its methods refuse a subclass.


class _Stream(torch.Stream):
    def __new__(cls, *_: object, **__: object) -> Any:
        return torch.Stream("tenun")


class _Scope(contextlib.nullcontext[None]):
    """Of the one device or stream that there is."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()


@functools.cache
def _properties() -> types.SimpleNamespace:
    driver, _, index = _core.device_name().partition(":")
    hardware = _core.list_devices("cpu" if driver == "reference" else driver)[int(index or 0)]
    return types.SimpleNamespace(
        name=f"Tenun on {hardware.description}",
        total_memory=hardware.memory_bytes,
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        multi_processor_count=1,
    )


def _free_and_total() -> tuple[int, int]:
    return max(_properties().total_memory - _tenun.memory_allocated(), 0), _properties().total_memory


def _summarize_memory() -> str:
    return f"{_tenun.memory_allocated():,} bytes in tensors on tenun, and {_tenun.max_memory_allocated():,} at most"


def _nothing() -> None:
    pass


# Their arguments name a device, or do not apply.
_WITHOUT_ARGUMENTS: dict[str, _Function] = {
    "synchronize": _tenun.synchronize,
    "current_device": _tenun.current_device,
    "current_stream default_stream": _tenun.current_stream,
    "stream device_of": _Scope,
    "seed seed_all": _tenun.seed,
    "initial_seed": _tenun.initial_seed,
    "get_rng_state": _tenun.get_rng_state,
    "get_rng_state_all": lambda: [_tenun.get_rng_state()],
    "empty_cache": _tenun.empty_cache,
    "memory_stats": _tenun.memory_stats,
    "memory_allocated current_allocated_memory": _tenun.memory_allocated,
    "max_memory_allocated": _tenun.max_memory_allocated,
    "memory_reserved memory_cached driver_allocated_memory": _tenun.memory_reserved,
    "max_memory_reserved max_memory_cached": _tenun.max_memory_reserved,
    "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached": _tenun.reset_peak_memory_stats,
    "memory_summary": _summarize_memory,
    "mem_get_info": _free_and_total,
    "recommended_max_memory": lambda: _properties().total_memory,
    "get_device_properties": _properties,
    "get_device_name": lambda: _properties().name,
    "get_device_capability": lambda: _CAPABILITY,
    "is_bf16_supported": lambda: True,
    "is_current_stream_capturing": lambda: False,
    "init set_device set_stream ipc_collect set_per_process_memory_fraction reset_accumulated_memory_stats": _nothing,
}


def _set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
    """A checkpoint from a real GPU has the state of another kind of generator, which serves as a seed."""
    if new_state.numel() == _tenun.get_rng_state().numel():
        _tenun.set_rng_state(new_state.cpu())
    else:
        _tenun.manual_seed(hash(tuple(new_state.tolist())))


_WITH_ARGUMENTS: dict[str, _Function] = {
    "manual_seed manual_seed_all": _tenun.manual_seed,
    "set_rng_state": _set_rng_state,
    "set_rng_state_all": lambda new_states: _set_rng_state(next(iter(new_states))),
}


def replace() -> None:
    # Dynamo's tables need a function of its own under each name.
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.mps):
        for table, adapt in ((_WITH_ARGUMENTS, _passing_arguments), (_WITHOUT_ARGUMENTS, _ignoring_arguments)):
            for names, function in table.items():
                for name in vars(module).keys() & names.split():
                    setattr(module, name, adapt(function))
    vars(torch.cuda).update(Event=_Event, Stream=_Stream, device=_Scope)
    vars(torch.mps).update(Event=_Event, Stream=_Stream)
    # A package that found both would prefer `mps`, and then deny itself what a Mac's GPU lacks.
    for name, answer in {"is_available": True, "device_count": 1}.items():
        _tell(torch.cuda, name, answer, _sees_cuda)
        _tell(torch.mps, name, answer, _callers.is_script)
    _tell(torch.backends.cuda, "is_built", True, _callers.is_outside_torch)
    for name in ("is_built", "is_available"):
        _tell(torch.backends.mps, name, True, _callers.is_script)
    vars(torch.backends.mps).update(is_macos13_or_newer=lambda *_: True, is_macos_or_newer=lambda *_: True)


def _sees_cuda(caller: str) -> bool:
    return _callers.is_outside_torch(caller) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _passing_arguments(function: _Function) -> _Function:
    return lambda *arguments, **options: function(*arguments, **options)


def _ignoring_arguments(function: _Function) -> _Function:
    return lambda *_, **__: function()


def _tell(module: types.ModuleType, name: str, answer: object, is_told: Callable[[str], bool]) -> None:
    """Callers in other files get the truth."""
    truth = getattr(module, name)
    setattr(
        module,
        name,
        functools.wraps(truth)(lambda: answer if is_told(sys._getframe(1).f_code.co_filename) else truth()),
    )
