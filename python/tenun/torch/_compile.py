"""`torch.compile(backend="tenun")`. The device records and fuses all that it is given, so nothing is lowered here."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func  # type: ignore[attr-defined]
from torch.fx import GraphModule
from torch.fx.node import map_aggregate
from torch.nn.attention import SDPBackend, sdpa_kernel

from tenun.torch._replay import ReplayedGraph, can_replay

_DEVICE = torch.device("tenun")


def compile_graph(module: GraphModule, examples: Sequence[object], **options: object) -> Callable[..., Any]:
    devices = device_types(module)
    if devices == {"tenun"} and can_replay(module, examples):
        return ReplayedGraph(module, examples)
    if devices != {"cpu"}:
        return module.forward
    # Tensors on the CPU visit the device as copies, so PyTorch first takes writes and aliasing out of the graph.
    with sdpa_kernel(SDPBackend.MATH):  # Or it would choose the CPU's own kernel.
        compiled: Callable[..., Any] = aot_autograd(fw_compiler=_visiting)(module, examples)
    return compiled


def device_types(module: GraphModule) -> set[str]:
    return {x.device.type for node in module.graph.nodes for x in _tensors(node.meta.get("example_value"))}


def turn_inductor_away() -> None:
    """Has Inductor say what to do when called directly, where it would fail for lack of an entry for the device."""
    from torch._inductor.codegen import common
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError("Inductor makes no kernels for tenun. Use torch.compile, or move the model to the CPU.")

    wrapper = type("Refusal", (PythonWrapperCodegen,), {"create": refuse})
    common.register_device_op_overrides("tenun", common.DeviceOpOverrides())
    common.register_backend_for_device("tenun", refuse, wrapper)


def _tensors(value: object) -> list[torch.Tensor]:
    return [x for x in (value if isinstance(value, list | tuple) else [value]) if isinstance(x, torch.Tensor)]


def _visiting(module: GraphModule, examples: Sequence[object]) -> Callable[..., Any]:
    """A graph without writes as a function of tensors on the CPU."""
    for node in list(module.graph.nodes):
        node.args, node.kwargs = map_aggregate((node.args, node.kwargs), _retarget)
        if node.op == "get_attr":
            with module.graph.inserting_after(node):
                moved = module.graph.call_function(_send, (node,))
            node.replace_all_uses_with(moved, lambda user, moved=moved: user is not moved)
    module.recompile()

    def run(*arguments: object) -> list[object]:
        results = module.forward(*map(_send, arguments))
        return [x.cpu() if isinstance(x, torch.Tensor) else x for x in results]

    boxed: Callable[..., Any] = make_boxed_func(run)
    return boxed


def _retarget(argument: Any) -> Any:
    return _DEVICE if isinstance(argument, torch.device) else argument


def _send(x: object) -> object:
    """Keeps the strides and the offset, on which the graph's views may count."""
    if not isinstance(x, torch.Tensor):
        return x
    if x.is_contiguous() and x.storage_offset() == 0:
        return x.to(_DEVICE)
    whole = x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    return whole.to(_DEVICE).as_strided(x.shape, x.stride(), x.storage_offset())
