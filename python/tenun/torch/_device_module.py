"""`torch.tenun`: what PyTorch expects of a device's module.

Each name does what its namesake in `torch.cuda` does. There is one device, so `device` arguments are unused.
"""

import contextlib as _contextlib
import functools as _functools
import types as _types
from collections.abc import Iterable as _Iterable

import torch as _torch

from tenun import _core

_Device = _torch.device | str | int | None

# Without this, torch.utils.checkpoint would draw new dropout masks when it recomputes.
_initialized = True


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def init() -> None:
    pass


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: _Device) -> None:
    """Accepts the one device that there is. `tenun setup` or TENUN_DEVICE chooses the hardware behind it."""
    index = device if device is None or isinstance(device, int) else _torch.device(device).index
    if index is not None and index > 0:
        raise RuntimeError(f"there is no device tenun:{index}, only tenun:0")


def device(device: _Device) -> _contextlib.AbstractContextManager[None]:
    set_device(device)
    return _contextlib.nullcontext()


def get_device_name(device: _Device = None) -> str:
    return f"Tenun on {_hardware().description}"


def get_device_properties(device: _Device = None) -> _types.SimpleNamespace:
    return _types.SimpleNamespace(name=get_device_name(), total_memory=mem_get_info()[1])


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def is_current_stream_capturing() -> bool:
    return False


def stream(stream: _torch.Stream | None) -> _contextlib.AbstractContextManager[None]:
    return _contextlib.nullcontext()


def synchronize(device: _Device = None) -> None:
    """Computes every tensor that is still pending, and waits for the device."""
    try:
        _core.wait()
    except MemoryError as error:
        raise _torch.OutOfMemoryError(*error.args) from None


Event = _torch.Event
Stream = _torch.Stream
current_stream = default_stream = _torch.accelerator.current_stream
set_stream = _torch.accelerator.set_stream
mem_get_info = _torch.accelerator.get_memory_info
empty_cache = _torch.accelerator.empty_cache
memory_stats = _torch.accelerator.memory_stats
memory_allocated = _torch.accelerator.memory_allocated
max_memory_allocated = _torch.accelerator.max_memory_allocated
memory_reserved = _torch.accelerator.memory_reserved
max_memory_reserved = _torch.accelerator.max_memory_reserved
reset_peak_memory_stats = _torch.accelerator.reset_peak_memory_stats
reset_accumulated_memory_stats = _torch.accelerator.reset_accumulated_memory_stats


def memory_summary(device: _Device = None, abbreviated: bool = False) -> str:
    return f"{memory_allocated():,} bytes in tensors on tenun, and {max_memory_allocated():,} at most"


def manual_seed(seed: int) -> None:
    _generator().manual_seed(int(seed))


manual_seed_all = manual_seed


def seed() -> None:
    _generator().seed()


seed_all = seed


def initial_seed() -> int:
    return _generator().initial_seed()


def get_rng_state(device: _Device = None) -> _torch.Tensor:
    return _generator().get_state()


def set_rng_state(new_state: _torch.Tensor, device: _Device = None) -> None:
    _generator().set_state(new_state)


def get_rng_state_all() -> list[_torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: _Iterable[_torch.Tensor]) -> None:
    (state,) = new_states
    set_rng_state(state)


def get_amp_supported_dtype() -> list[_torch.dtype]:
    return [_torch.float16, _torch.bfloat16]


@_functools.cache
def _hardware() -> _core.DeviceInfo:
    driver, _, index = _core.device_name().partition(":")
    return _core.list_devices("cpu" if driver == "reference" else driver)[int(index or 0)]


def _generator() -> _torch.Generator:
    generator: _torch.Generator = _torch.ops.tenun.default_generator()
    return generator


def _inductor_backend_init() -> None:
    from tenun.torch import _compile

    _compile.turn_inductor_away()


def _is_in_bad_fork() -> bool:
    return False
