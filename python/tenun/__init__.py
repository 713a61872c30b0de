"""Tenun, a tensor compiler and runtime.

`import tenun.torch` adds the device "tenun" to PyTorch, and `import tenun.keras` puts Keras on it. `tenun.onnx` runs
ONNX models, and `tenun.tile` makes a function of a few lines of Tile.
"""

import typing as _typing

from tenun import _core, _lines
from tenun._tile import tile

__all__ = ["__version__", "stats", "tile"]
__version__: str = _core.version

_lines.mark_libraries()


class _Stats(_typing.TypedDict):
    plans_built: int
    kernels_compiled: int
    kernels_launched: int
    kernels_on_host: int
    fallbacks: dict[str, int]


def stats() -> _Stats:
    """Counts what this process has done so far.

    `plans_built` counts the distinct graphs that have run, and `kernels_compiled` the kernels that were in no cache.
    `kernels_on_host` counts launches moved off a device that lacks a type. `fallbacks` maps each operator that ran on
    PyTorch's CPU kernels to the number of its calls.
    """
    return _core.stats()
