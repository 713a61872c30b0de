"""Calls a Tile function on PyTorch's tensors, and tells autograd of its derivatives, which the core makes."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tenun import _startup, _tile
from tenun._tile import _arrays


@dataclasses.dataclass(frozen=True)
class _Derivative:
    """The function itself has no positions."""

    function: _tile.Function
    positions: _arrays.Positions = ()

    def derive(self, of: Sequence[int], by: Sequence[int]) -> "_Derivative":
        """Takes the arguments and the gradients `of` some results, and gives the gradients `by` some arguments."""
        return _Derivative(self.function, (*self.positions, tuple(of), tuple(by)))

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = _Call.apply(self, *arguments)  # type: ignore[no-untyped-call, unused-ignore]
        return results


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(derivative: _Derivative, *arguments: Any) -> tuple[Tensor, ...]:
        tensors = [x.resolve_neg() if isinstance(x, Tensor) else None for x in arguments]
        if any(x is not None and x.device.type == "tenun" for x in tensors):
            numbers = [x for x in arguments if not isinstance(x, Tensor)]
            return tuple(torch.ops.tenun.tile(derivative.function._source, tensors, numbers, derivative.positions))
        given = [_pack(x.resolve_neg()) if isinstance(x, Tensor) else x for x in arguments]
        _startup.open_device()
        return tuple(map(_unpack, derivative.function._program.run(given, derivative.positions)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        context.derivative, *arguments = inputs
        context.numbers = [None if isinstance(x, Tensor) else x for x in arguments]
        context.result_types = [(y.shape, y.dtype) for y in results]
        tensors = [x if isinstance(x, Tensor) else None for x in arguments]
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        of = [position for position, gradient in enumerate(gradients) if gradient is not None]
        by = [position for position, wanted in enumerate(context.needs_input_grad[1:]) if wanted]
        arguments = _arguments(context)
        found = context.derivative.derive(of, by)(*arguments, *(gradients[position] for position in of))
        return None, *_spread(found, by, len(arguments))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # The gradient is linear in what it is given, so its own gradient by that is the tangent.
        of = [position for position, (_, dtype) in enumerate(context.result_types) if dtype.is_floating_point]
        given = {position: tangent for position, tangent in enumerate(tangents) if tangent is not None}
        arguments = _arguments(context)
        device = next(iter(given.values())).device
        zeros = [
            torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in (context.result_types[k] for k in of)
        ]
        gradient = context.derivative.derive(of, list(given))
        tangent = gradient.derive(range(len(given)), range(len(arguments), len(arguments) + len(of)))
        return _spread(tangent(*arguments, *zeros, *given.values()), of, len(context.result_types))

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], derivative: _Derivative, *arguments: Any) -> tuple[Any, int]:
        calls = [
            derivative(*(x if dim is None else x.select(dim, item) for x, dim in zip(arguments, dims[1:], strict=True)))
            for item in range(info.batch_size)
        ]
        return tuple(torch.stack(results) for results in zip(*calls, strict=True)), 0


# Autograd would otherwise work it out at each call, which takes as long as recording does.
_Call.forward.__signature__ = inspect.signature(_Call.forward)  # type: ignore[attr-defined]


def call(function: _tile.Function, arguments: Sequence[Any]) -> Any:
    if torch.compiler.is_compiling():
        return torch.compiler.disable(_call)(function, arguments)  # type: ignore[no-untyped-call]
    return _call(function, arguments)


def _call(function: _tile.Function, arguments: Sequence[Any]) -> Any:
    # Such as Keras's variables, which put their tensors in their own place.
    if wrappers := [x for x in arguments if hasattr(x, "__torch_function__") and not isinstance(x, Tensor)]:
        return torch.overrides.handle_torch_function(function, wrappers, *arguments)
    device = _common_device([x for x in arguments if isinstance(x, Tensor)])
    results = _Derivative(function)(*(x if _arrays.is_number(x) else _as_tensor(x, device) for x in arguments))
    return results[0] if len(results) == 1 else results


def _common_device(tensors: Sequence[Tensor]) -> torch.device:
    """As in PyTorch, a scalar may stay on the CPU. Beside a tensor without values, any may stay where it is."""
    kinds = {x.device.type for x in tensors if x.ndim > 0 or not x.is_cpu} or {"cpu"}
    if "meta" not in kinds and kinds not in ({"cpu"}, {"tenun"}):
        raise ValueError(
            f"Tile takes tensors that are all on tenun or all on cpu, not on {' and '.join(sorted(kinds))}"
        )
    return torch.device("meta" if "meta" in kinds else kinds.pop())


def _as_tensor(argument: object, device: torch.device) -> Tensor:
    if not isinstance(argument, Tensor):
        return torch.tensor(_arrays.as_array(argument), device=device)
    if argument.layout != torch.strided or argument.is_nested:
        raise TypeError("Tile takes dense tensors, not sparse or nested ones")
    _core_type(argument)
    return argument.to(device)


def _arguments(context: Any) -> list[Any]:
    return [number if x is None else x for x, number in zip(context.saved_tensors, context.numbers, strict=True)]


def _spread(tensors: Sequence[Tensor], positions: Sequence[int], count: int) -> tuple[Tensor | None, ...]:
    return tuple(map(dict(zip(positions, tensors, strict=True)).get, range(count)))


def _core_type(tensor: Tensor) -> str:
    return _arrays.core_type(str(tensor.dtype).removeprefix("torch."))


def _pack(tensor: Tensor) -> _arrays.Packed:
    if tensor.is_meta:
        return _core_type(tensor), tensor.shape, None
    flat = tensor.detach().contiguous().as_strided((tensor.numel(),), (1,))
    return _core_type(tensor), tensor.shape, flat.view(torch.uint8).numpy(force=True)


def _unpack(packed: _arrays.Packed) -> Tensor:
    name, shape, content = packed
    dtype = getattr(torch, _arrays.TYPE_NAMES[name])
    if content is None or content.size == 0:
        return torch.empty(shape, dtype=dtype, device="meta" if content is None else "cpu")
    # Autograd would not let the caller write into a view.
    return torch.empty(0, dtype=dtype, device="cpu").set_(torch.from_numpy(content).untyped_storage()).resize_(shape)
