"""ONNX Runtime's values and bindings. They lie in the host's memory, whichever device they name."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenun.onnx._arrays import Array, dtype_of, element_number

if TYPE_CHECKING:
    from tenun.onnx._session import InferenceSession


class OrtValue:
    """A tensor that feeds a run or results from one."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """For "cpu" it shares the array's elements, and for any other device it copies them."""
        return cls((np.asarray if device_type == "cpu" else np.array)(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """The type is NumPy's, or ONNX's number for it."""
        return cls(np.zeros(shape, dtype_of(element_type)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return element_number(self._array.dtype)

    def data_type(self) -> str:
        name = self._array.dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        """Takes elements of its own type and shape."""
        self._check_room(np_arr, "the value")
        np.copyto(self._array, np_arr)

    def _check_room(self, array: Array, role: str) -> None:
        if (array.dtype, array.shape) != (self._array.dtype, self._array.shape):
            given = f"{array.dtype} of shape {list(array.shape)}"
            raise ValueError(f"{role}, a {self.data_type()} of shape {self.shape()}, cannot hold {given}")


class IOBinding:
    """Inputs and outputs that stay bound from one run to the next."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._places: dict[str, OrtValue | None] = {}  # Where the caller has given an output its memory.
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
            self._places[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"the output {name!r} needs an element_type and a shape beside its buffer_ptr")
        else:
            self._places[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        if self._results is None and None in self._places.values():
            raise RuntimeError("the binding has no outputs yet: call run_with_iobinding first")
        return list(self._results or filter(None, self._places.values()))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Changes nothing, since a run returns only once it is done."""

    def synchronize_outputs(self) -> None:
        """Likewise."""

    def _run(self, session: "InferenceSession", run_options: Any) -> None:
        if not self._places:
            raise ValueError("no output is bound: call bind_output first")
        results = session.run(list(self._places), self._inputs, run_options)
        for (name, place), result in zip(self._places.items(), results, strict=True):
            if place is not None:
                place._check_room(result, f"the output {name!r}")
        values = []
        for place, result in zip(self._places.values(), results, strict=True):
            if place is not None:
                place.update_inplace(result)
            values.append(place or OrtValue(result))
        self._results = values


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if device_type != "cpu":
        raise ValueError(f"an address must be in the host's memory, not on {device_type!r}. Bind an OrtValue instead.")
    dtype = dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size > 0 and not address:
        raise ValueError("buffer_ptr is null")
    return OrtValue(np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address or 0)), dtype).reshape(shape))
