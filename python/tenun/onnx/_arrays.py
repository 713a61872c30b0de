"""NumPy's arrays to and from the core's, which are an ONNX element type, a shape and bytes."""

import dataclasses
import functools
import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from tenun import _core

Array = npt.NDArray[Any]
Packed = tuple[int, list[int], npt.NDArray[np.uint8]]

_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
# The types that the core holds in a wider one, by their names in ONNX and in the package ml_dtypes.
_NARROW = {
    "tensor(int2)": "int2",
    "tensor(uint2)": "uint2",
    "tensor(int4)": "int4",
    "tensor(uint4)": "uint4",
    "tensor(float4e2m1)": "float4_e2m1fn",
    "tensor(float6e2m3)": "float6_e2m3fn",
    "tensor(float6e3m2)": "float6_e3m2fn",
    "tensor(float8e4m3fn)": "float8_e4m3fn",
    "tensor(float8e4m3fnuz)": "float8_e4m3fnuz",
    "tensor(float8e5m2)": "float8_e5m2",
    "tensor(float8e5m2fnuz)": "float8_e5m2fnuz",
}


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    try:
        scalar_type: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
    except ImportError as error:
        raise ImportError(f"NumPy lacks the type {name} of an input or output: install ml_dtypes") from error
    return np.dtype(scalar_type)


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number for a type, or from NumPy's type."""
    if isinstance(element_type, int) and element_type not in _NAMES:
        raise ValueError(f"the element type {element_type} is not supported here")
    return _dtype(_NAMES[element_type]) if isinstance(element_type, int) else np.dtype(element_type)


def element_number(dtype: np.dtype[Any]) -> int:
    return {name: number for number, name in _NAMES.items()}[dtype.name]


def _unpack(packed: Packed) -> Array:
    number, shape, content = packed
    return content.view(_dtype(_NAMES[number])).reshape(shape)


@dataclasses.dataclass(frozen=True)
class DeviceArray:
    """Elements on Tenun's device, which never change. The core may hold them in a wider type than `dtype`."""

    stored: _core.OnnxDeviceArray
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape)

    def download(self) -> Array:
        return _unpack(self.stored.download()).astype(self.dtype, copy=False)


class Port:
    """How the arrays of one input or output cross."""

    def __init__(self, info: _core.OnnxValueInfo, fixed_sizes: Mapping[str, int]) -> None:
        self.name, self.type_name = info.name, info.type_name
        dims = info.shape or []
        # By axis, the open dimensions that the session's options fix. The core checks all others.
        self._fixed = {axis: fixed_sizes[dim.name] for axis, dim in enumerate(dims) if dim.name in fixed_sizes}
        declared = [(dim.name or None) if dim.size is None else dim.size for dim in dims]
        self.shape = None if info.shape is None else [self._fixed.get(axis, size) for axis, size in enumerate(declared)]
        self._number = info.type
        self._narrow = _NARROW.get(info.type_name)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self._narrow or _NAMES[self._number])

    def pack(self, feed: object) -> Packed:
        held, expected = _dtype(_NAMES[self._number]), self.dtype
        # Lists and Python's numbers have no type of their own.
        untyped = isinstance(feed, list | tuple) or type(feed) in (bool, int, float)
        try:
            array = np.asarray(feed, expected if untyped else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise self._mistake(f"{type(feed).__name__} that makes no such array: {error}") from error
        self.check(array)
        flat = np.ascontiguousarray(array, held).reshape(-1)
        return self._number, list(array.shape), flat.view(np.uint8)

    def check(self, array: Array | DeviceArray) -> None:
        has_other_type = array.dtype != self.dtype and array.dtype.newbyteorder("=") != self.dtype
        has_other_size = self._fixed and any(array.shape[axis : axis + 1] != (n,) for axis, n in self._fixed.items())
        if has_other_type or has_other_size:
            raise self._mistake(f"{array.dtype} of shape {list(array.shape)}")

    def upload(self, array: Array) -> DeviceArray:
        return DeviceArray(_core.OnnxDeviceArray.upload(self.pack(array)), self.dtype)

    def adopt(self, stored: _core.OnnxDeviceArray) -> DeviceArray:
        return DeviceArray(stored, _dtype(self._narrow or _NAMES[stored.type]))

    def unpack(self, packed: Packed) -> Array:
        array = _unpack(packed)
        return array.astype(_dtype(self._narrow)) if self._narrow else array

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape or [])
        shape = "any shape" if self.shape is None else f"shape [{sizes}]"
        return f"'{self.name}' ({self.type_name} of {shape})"

    def _mistake(self, given: str) -> ValueError:
        return ValueError(f"the input {self} was given {given}")
