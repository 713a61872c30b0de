"""ONNX Runtime's values and bindings. Every device but "cpu" stands for Tenun's."""

import ctypes
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenun import _core
from tenun.onnx._arrays import Array, DeviceArray, Port, dtype_of, element_number

if TYPE_CHECKING:
    from tenun.onnx._session import InferenceSession

# A device's buffers have no addresses, so numbers that lie outside any process's memory stand for them.
_FIRST_HANDLE = 1 << 62
_handles = itertools.count(_FIRST_HANDLE, 1 << 32)
_value_at: "weakref.WeakValueDictionary[int, OrtValue]" = weakref.WeakValueDictionary()


class OrtValue:
    """A tensor that feeds a run or results from one."""

    def __init__(self, array: Array | DeviceArray, device_type: str = "cpu") -> None:
        # For a device, NumPy's array is a private one, which waits for the first run that reads it.
        self._array = array.download() if device_type == "cpu" and isinstance(array, DeviceArray) else array
        self._device_type = device_type
        self._handle = 0

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """For "cpu" it shares the array's elements, and for any other device it copies them."""
        return cls((np.asarray if device_type == "cpu" else np.array)(numpy_obj, order="C"), device_type)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """The type is NumPy's, or ONNX's number for it."""
        return cls(np.zeros(shape, dtype_of(element_type)), device_type)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def numpy(self) -> Array:
        """The elements themselves on "cpu", and a copy of them on a device."""
        array = self._array
        if isinstance(array, DeviceArray):
            return array.download()
        return array if self._device_type == "cpu" else array.copy()

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return element_number(self._array.dtype)

    def data_type(self) -> str:
        name = self._array.dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def data_ptr(self) -> int:
        """On a device it is no address, and serves only as the `buffer_ptr` of a binding."""
        if self._device_type == "cpu":
            return int(self.numpy().ctypes.data)
        if not self._handle:
            self._handle = next(_handles)
            _value_at[self._handle] = self
        return self._handle

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._array.shape) * self._array.dtype.itemsize

    def device_name(self) -> str:
        return self._device_type

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: "Array | OrtValue") -> None:
        """Takes elements of its own type and shape."""
        array = np_arr._array if isinstance(np_arr, OrtValue) else np_arr
        self._check_room(array, "the value")
        self._write(array)

    def _write(self, array: Array | DeviceArray) -> None:
        if self._device_type == "cpu":
            np.copyto(self.numpy(), array.download() if isinstance(array, DeviceArray) else array)
        else:
            self._array = array if isinstance(array, DeviceArray) else np.array(array, order="C")

    def _stored_for(self, port: Port) -> _core.OnnxDeviceArray:
        array = self._array
        port.check(array)
        if not isinstance(array, DeviceArray):
            array = self._array = port.upload(array)
        return array.stored

    def _check_room(self, array: Array | DeviceArray, role: str) -> None:
        if (array.dtype, array.shape) != (self._array.dtype, self._array.shape):
            given = f"{array.dtype} of shape {list(array.shape)}"
            raise ValueError(f"{role}, a {self.data_type()} of shape {self.shape()}, cannot hold {given}")


class IOBinding:
    """Inputs and outputs that stay bound from one run to the next."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._places: dict[str, OrtValue | str] = {}  # An output's value, or the device on which each run makes one.
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The memory must stay valid while it is bound."""
        self._inputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run makes a new value."""
        if buffer_ptr is None:
            self._places[name] = device_type
        elif element_type is None or shape is None:
            raise ValueError(f"the output {name!r} needs an element_type and a shape beside its buffer_ptr")
        else:
            self._places[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        if self._results is not None:
            return list(self._results)
        values = [place for place in self._places.values() if isinstance(place, OrtValue)]
        if len(values) < len(self._places):
            raise RuntimeError("the binding has no outputs yet: call run_with_iobinding first")
        return values

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() if value.device_name() == "cpu" else value.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Changes nothing, since a run returns only once it is done."""

    def synchronize_outputs(self) -> None:
        """Likewise."""

    def _output_names(self) -> list[str]:
        if not self._places:
            raise ValueError("no output is bound: call bind_output first")
        return list(self._places)

    def _has_output_on_device(self) -> bool:
        devices = (place.device_name() if isinstance(place, OrtValue) else place for place in self._places.values())
        return any(device != "cpu" for device in devices)

    def _take(self, results: Sequence[Array | DeviceArray]) -> None:
        """Changes no value unless all results fit."""
        for (name, place), result in zip(self._places.items(), results, strict=True):
            if isinstance(place, OrtValue):
                place._check_room(result, f"the output {name!r}")
        values = []
        for place, result in zip(self._places.values(), results, strict=True):
            if isinstance(place, OrtValue):
                place._write(result)
            values.append(place if isinstance(place, OrtValue) else OrtValue(result, place))
        self._results = values


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    dtype = dtype_of(element_type)
    if value := _value_at.get(address):
        if (dtype, list(shape)) != (value._array.dtype, value.shape()):
            own = f"{value.data_type()} of shape {value.shape()}"
            raise ValueError(f"a device's {own} cannot be bound as {dtype} of shape {list(shape)}")
        return value
    if device_type != "cpu" or (address or 0) >= _FIRST_HANDLE:
        raise ValueError(
            f"an address must be in the host's memory, not on {device_type!r}, "
            "unless it is the data_ptr() of an OrtValue that still exists"
        )
    size = math.prod(shape) * dtype.itemsize
    if size > 0 and not address:
        raise ValueError("buffer_ptr is null")
    return OrtValue(np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address or 0)), dtype).reshape(shape))
