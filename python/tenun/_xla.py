"""The `xla` device's client of PJRT. The core calls it one method at a time, on threads of its own."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

try:
    import jax
    import jaxlib
    from jax.extend import backend
    from jaxlib import xla_client
except ImportError as error:
    raise RuntimeError(
        f"the xla device needs JAX ({error}): pip install 'tenun[xla]', and on a TPU also 'jax[tpu]'"
    ) from None

_DTYPES: dict[str, Any] = {
    "bool": np.dtype(bool),
    "bf16": np.dtype(jax.numpy.bfloat16),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
}

# Positions in ProductPrecision, by JAX's names. Any other name asks for no less than full precision.
_PRECISIONS = {"default": 0, "bfloat16": 0, "high": 1, "tensorfloat32": 1}

_EXACT = {
    "xla_allow_excess_precision": False,
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
}


def clients() -> list["Client"]:
    """One for each device of JAX's default platform. Nothing looks for a TPU unless libtpu is there."""
    has_more = "TPU_LIBRARY_PATH" in os.environ or any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    if not has_more and not jax.config.jax_platforms:
        jax.config.update("jax_platforms", "cpu")
        if os.environ.get("TENUN_DEVICE", "").startswith("xla"):  # And not where all devices are listed.
            print("tenun: xla runs on the CPU. For a TPU: pip install 'jax[tpu]'", file=sys.stderr)
    return [Client(device) for device in jax.local_devices()]


@contextlib.contextmanager
def _taking_memory(arguments: Sequence[Any] = ()) -> Iterator[None]:
    """A MemoryError promises that no argument has been overwritten."""
    try:
        yield
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error) and not any(array.is_deleted() for array in arguments):
            raise MemoryError(f"tenun is out of memory: {error}") from None
        raise


class _Executable(NamedTuple):
    loaded: Any
    bytes_needed: int  # By a run, beside its arguments.


def _measured(loaded: Any) -> _Executable:
    sizes = loaded.get_compiled_memory_stats()
    needed = sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return _Executable(loaded, needed)


class Client:
    def __init__(self, device: Any) -> None:
        self._device = device
        self.description = "XLA on the CPU" if device.platform == "cpu" else device.device_kind
        self.driver = f"jaxlib {jaxlib.__version__}, platform {device.platform}"
        self.memory_bytes: int | None = (device.memory_stats() or {}).get("bytes_limit")
        self.is_hardware = device.platform != "cpu"
        # A TPU imitates it with two float32 values, which have neither its range nor its precision.
        self.has_f64 = device.platform != "tpu"
        self.precision = _PRECISIONS.get(jax.default_matmul_precision.value, 2)

    def upload(self, content: memoryview, dtype: str, shape: list[int]) -> Any:
        """JAX may go on reading what it is given, so it gets a copy."""
        with jax.enable_x64(True), _taking_memory():
            return jax.device_put(np.frombuffer(content, _DTYPES[dtype]).reshape(shape).copy(), self._device)

    def download(self, to: memoryview, array: Any, offset: int) -> None:
        to[:] = np.asarray(array).reshape(-1).view(np.uint8)[offset : offset + len(to)].data

    def fingerprint(self) -> str:
        """The topology tells a CPU's instructions too."""
        topology = xla_client.get_topology_for_devices([self._device]).fingerprint()
        flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
        return repr([self.driver, self._device.client.platform_version, self._device.id, topology, flags, _EXACT])

    def compile(self, module: str) -> _Executable:
        with _taking_memory():
            return _measured(self._device.client.compile_and_load(module, [self._device], self._options()))

    def save(self, executable: _Executable) -> Any:
        return self._device.client.serialize_executable(executable.loaded)

    def load(self, binary: bytes) -> _Executable:
        return _measured(self._device.client.deserialize_executable(binary, [self._device], self._options()))

    def bytes_needed(self, executable: _Executable) -> int:
        return executable.bytes_needed

    def execute(self, executable: _Executable, arguments: list[Any]) -> Any:
        """XLA takes donated arguments before it allocates, and may report a failure only when a result is read."""
        if not self._has_room(executable.bytes_needed):
            # Earlier runs may still hold their temporaries.
            for array in jax.live_arrays():
                self.wait(array)
            if not self._has_room(executable.bytes_needed):
                raise MemoryError(f"tenun is out of memory: a graph needs {executable.bytes_needed} more bytes")
        with _taking_memory(arguments):
            return executable.loaded.execute(arguments)

    def wait(self, array: Any) -> None:
        if not array.is_deleted():
            array.block_until_ready()

    def _has_room(self, size: int) -> bool:
        if stats := self._device.memory_stats():
            free = stats.get("bytes_limit", sys.maxsize) - stats.get("bytes_in_use", 0)
            return bool(size <= free)
        try:
            np.empty(size, np.uint8)  # The CPU's platform keeps no count, but allocates as NumPy does.
        except MemoryError:
            return False
        return True

    def _options(self) -> Any:
        return backend.get_compile_options(1, 1, np.array([[self._device]]), env_options_overrides=_EXACT)
