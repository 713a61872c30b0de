"""`torch.cuda` and `torch.mps` describe and control the device."""

import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from tenun._run import _callers, _stand_in
from tenun.torch import _device_module as _tenun

_Function = Callable[..., Any]

# Scripts take this to mean that bfloat16 works.
_CAPABILITY = (8, 0)
_UNKNOWN_PROPERTIES = """L2_cache_size clock_rate is_integrated is_multi_gpu_board max_threads_per_block
    max_threads_per_multi_processor memory_bus_width memory_clock_rate regs_per_multiprocessor shared_memory_per_block
    shared_memory_per_block_optin shared_memory_per_multiprocessor"""


def _make_event(enable_timing: bool = False, *_: object, **__: object) -> torch.Event:
    return torch.Event("tenun", enable_timing=enable_timing)


# The methods of the real classes refuse a subclass.
_Event = _stand_in.for_class(torch._C.Event, _make_event)
_Stream = _stand_in.for_class(torch._C.Stream, lambda *_, **__: torch.Stream("tenun"))


class _Scope(contextlib.nullcontext[None]):
    """Of the one device or stream that there is."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()


def _properties() -> types.SimpleNamespace:
    known = vars(_tenun.get_device_properties())
    unknown = dict.fromkeys(_UNKNOWN_PROPERTIES.split(), 0)
    major, minor = _CAPABILITY
    return types.SimpleNamespace(**known, **unknown, major=major, minor=minor, multi_processor_count=1, warp_size=32)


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
    "get_rng_state_all": _tenun.get_rng_state_all,
    "empty_cache": _tenun.empty_cache,
    "memory_stats": _tenun.memory_stats,
    "memory_allocated current_allocated_memory device_memory_used": _tenun.memory_allocated,
    "max_memory_allocated": _tenun.max_memory_allocated,
    "memory_reserved memory_cached driver_allocated_memory": _tenun.memory_reserved,
    "max_memory_reserved max_memory_cached": _tenun.max_memory_reserved,
    "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached": _tenun.reset_peak_memory_stats,
    "memory_summary": _tenun.memory_summary,
    "mem_get_info": _tenun.mem_get_info,
    "recommended_max_memory": lambda: _properties().total_memory,
    "get_device_properties": _properties,
    "get_device_name": _tenun.get_device_name,
    "get_device_capability": lambda: _CAPABILITY,
    "is_bf16_supported": _tenun.is_bf16_supported,
    "is_current_stream_capturing": _tenun.is_current_stream_capturing,
    "init set_device set_stream ipc_collect set_per_process_memory_fraction reset_accumulated_memory_stats": _nothing,
    "range_push range_pop mark": _nothing,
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
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.nvtx, torch.cuda.random, torch.mps):
        for table, adapt in ((_WITH_ARGUMENTS, _passing_arguments), (_WITHOUT_ARGUMENTS, _ignoring_arguments)):
            for names, function in table.items():
                for name in vars(module).keys() & names.split():
                    setattr(module, name, adapt(function))
    vars(torch.cuda).update(Event=_Event, Stream=_Stream, StreamContext=_Scope, device=_Scope)
    vars(torch.mps).update(Event=_Event, Stream=_Stream)
    # A package that found both would prefer `mps`, and then deny itself what a Mac's GPU lacks.
    for name, answer in {"is_available": True, "device_count": 1}.items():
        _tell(torch.cuda, name, answer, _sees_cuda)
        _tell(torch.mps, name, answer, _callers.is_script)
    _tell(torch.backends.cuda, "is_built", True, _callers.is_outsider)
    for name in ("is_built", "is_available"):
        _tell(torch.backends.mps, name, True, _callers.is_script)
    vars(torch.backends.mps).update(is_macos13_or_newer=lambda *_: True, is_macos_or_newer=lambda *_: True)


def _sees_cuda(caller: str) -> bool:
    return _callers.is_outsider(caller) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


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
