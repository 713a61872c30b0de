"""Traces PyTorch's decompositions of operators into lists of calls, which the bridge replays."""

import importlib
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_library = torch.library.Library("tenun", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]


def _tensors_in(value: Any) -> tuple[torch.Tensor, ...]:
    return tuple(leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))


def _for_bridge(value: Any) -> Any:
    """An argument in a form that crosses into C++ without a schema."""
    if isinstance(value, list | tuple):
        return tuple(map(_for_bridge, value))
    if isinstance(value, torch.memory_format):
        return _MEMORY_FORMATS.index(value)
    if isinstance(value, torch.Tensor | torch.dtype | torch.layout | torch.device | int | float | complex | str | None):
        return value
    raise NotImplementedError(type(value))


class _Tracer(TorchDispatchMode):
    """Notes the calls of ATen's operators on tensors that come from the inputs or from earlier calls."""

    def __init__(self, inputs: tuple[torch.Tensor, ...]) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.steps: list[tuple[str, str, tuple[Any, ...], tuple[torch.Tensor, ...]]] = []
        self._known = set(inputs)

    def check_known(self, value: Any) -> None:
        if not self._known.issuperset(_tensors_in(value)):
            raise NotImplementedError("a tensor of constants")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prims":
            with self:
                return op.impl_aten(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags:
            raise NotImplementedError("a tensor that changes its shape")
        self.check_known((args, kwargs))
        result = op(*args, **kwargs)
        self._known.update(_tensors_in(result))
        schema = op._schema
        rest = [kwargs.get(argument.name, argument.default_value) for argument in schema.arguments[len(args) :]]
        self.steps.append((schema.name, schema.overload_name, _for_bridge([*args, *rest]), _tensors_in(result)))
        return result


def _call(function: Any, op: Any, arguments: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
    given = list(zip(op._schema.arguments, arguments, strict=True))
    keywords = {argument.name: value for argument, value in given if argument.kwarg_only}
    return _tensors_in(function(*(value for argument, value in given if not argument.kwarg_only), **keywords))


def _zeros_on_host(model: torch.Tensor) -> torch.Tensor:
    zeros = torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device="cpu")
    zeros.untyped_storage().fill_(0)  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
    return zeros


def _placeholder(model: torch.Tensor) -> torch.Tensor:
    return torch.empty(model.shape, dtype=model.dtype, device="meta")


def _trace(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Gives the inputs, the calls, the outputs and models of their strides, or None if the call is to fall back.

    Decompositions check less than kernels do, and lay their results out as they please. So the CPU's kernel has the
    last word on both, by a run on zeros. What it refuses falls back, and is then refused in its words.
    """
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    try:
        decomposition = importlib.import_module("torch._decomp").decomposition_table[op]
        expected = _call(op, op, tree_map_only(torch.Tensor, _zeros_on_host, arguments))
        placeholders = tree_map_only(torch.Tensor, _placeholder, arguments)
        with _Tracer(_tensors_in(placeholders)) as tracer:
            outputs = _call(decomposition, op, placeholders)
        tracer.check_known(outputs)
    except Exception:
        return None
    if [(x.shape, x.dtype) for x in outputs] != [(x.shape, x.dtype) for x in expected]:
        return None
    return _tensors_in(placeholders), tuple(tracer.steps), outputs, expected


def offer() -> None:
    _library.define("_trace(str name, Any arguments) -> Any")  # type: ignore[no-untyped-call, unused-ignore]
    _library.impl("_trace", _trace, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call, unused-ignore]
