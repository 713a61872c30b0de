"""`tenun.tile`. NumPy is imported at the first call, and PyTorch only by the user."""

import sys
from typing import Any

from tenun import _core, _startup


class Function:
    """A function in Tile. It takes its inputs in order, and gives its output, or a tuple of several."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._program = _core.TileProgram(source)

    def __call__(self, *arguments: Any) -> Any:
        if "torch" in sys.modules and any(hasattr(argument, "__torch_function__") for argument in arguments):
            from tenun._tile import _tensors

            return _tensors.call(self, arguments)
        with _startup.lock:
            from tenun._tile import _arrays

        return _arrays.call(self._program, arguments)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return tile, (self._source,)

    def __repr__(self) -> str:
        return f"tenun.tile({self._source!r})"


def tile(source: str) -> Function:
    """Makes a function of NumPy's arrays or of PyTorch's tensors from its definition in Tile.

    >>> product = tenun.tile("function (A[M, K], B[K, N]) -> (C) { C[i, j : M, N] = +(A[i, k] * B[k, j]); }")

    It runs on Tenun's device, and PyTorch can differentiate it. A mistake in the source, or arguments that do not fit
    it, raise ValueError with the line and the column.
    """
    if not isinstance(source, str):
        raise TypeError(f"tile takes the text of a function as a str, not {type(source).__name__}")
    return Function(source.encode(errors="replace").decode())
