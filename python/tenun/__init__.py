"""Tenun, a tensor compiler and runtime.

`import tenun.auto`, as a program's first line, runs the program on Tenun with no other change.
`import tenun.torch` adds the device "tenun" to PyTorch, and `import tenun.keras` puts Keras on it. `tenun.onnx` runs
ONNX models, and `tenun.tile` makes a function of a few lines of Tile.
"""

import typing as _typing

from tenun import _core, _lines
from tenun._tile import Function as TileFunction
from tenun._tile import tile

__all__ = ["Stats", "TileFunction", "__version__", "stats", "tile"]
__version__: str = _core.version

_lines.mark_libraries()


class Stats(_typing.TypedDict):
    """What `stats` gives."""

    plans_built: int
    kernels_compiled: int
    kernels_launched: int
    kernels_on_host: int
    fallbacks: dict[str, int]


def stats() -> Stats:
    """Counts what this process has done so far.

    `plans_built` counts the distinct graphs that have run, and `kernels_compiled` the kernels that were in no cache.
    `kernels_on_host` counts launches moved off a device that lacks a type. `fallbacks` maps each operator that ran on
    PyTorch's CPU kernels to the number of its calls, and counts the sessions and runs that went to ONNX Runtime.
    """
    return _core.stats()
