"""Calls a Tile function on NumPy's arrays."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import numpy.typing as npt

from tenun import _core, _startup

# The core's name of the type, the shape, and the bytes.
Packed = tuple[str, Sequence[int], npt.NDArray[np.uint8] | None]
# For each derivative, the positions of the results that have a gradient, then of the arguments that get one.
Positions = tuple[tuple[int, ...], ...]

# NumPy and PyTorch have the same names for the types.
_CORE_TYPES = {
    "bool": "bool",
    "bfloat16": "bf16",
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
}
TYPE_NAMES = {core: name for name, core in _CORE_TYPES.items()}


def core_type(name: str) -> str:
    if name not in _CORE_TYPES:
        raise TypeError(f"Tile takes bools, integers and floats of up to 64 bits, not {name}")
    return _CORE_TYPES[name]


def is_number(argument: object) -> TypeGuard[float]:
    """Python's own numbers have no width. NumPy's have one, and count as arrays."""
    if type(argument) is int and not -(2**63) <= argument < 2**63:
        raise OverflowError("Tile takes integers of up to 64 bits")
    return type(argument) in (bool, int, float)


def as_array(argument: object) -> npt.NDArray[Any]:
    array = np.asarray(argument)
    core_type(type(argument).__name__ if array.dtype == object and array.ndim == 0 else array.dtype.name)
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def call(program: _core.TileProgram, arguments: Sequence[object]) -> Any:
    given = [x if is_number(x) else _pack(as_array(x)) for x in arguments]
    _startup.open_device()
    results = tuple(map(_unpack, program.run(given, ())))
    return results[0] if len(results) == 1 else results


def _pack(array: npt.NDArray[Any]) -> Packed:
    return (
        core_type(array.dtype.name),
        array.shape,
        np.require(array.reshape(-1), requirements=["A", "C"]).view(np.uint8),
    )


def _unpack(packed: Packed) -> npt.NDArray[Any]:
    name, shape, content = packed
    assert content is not None
    return content.view(TYPE_NAMES[name]).reshape(shape)
