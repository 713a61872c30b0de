"""A compiled graph that needs no gradients goes straight to its plan, with no call for each operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node

# A smaller graph gains more by fusing with the work around it.
_MIN_OPERATORS = 16
# A graph that reads values or draws random numbers is never captured, and trying cuts the pending graph.
_MAX_REFUSALS = 4
# Any other library's operator may have effects that the device does not see.
_PURE_LIBRARIES = ("aten", "prims", "tenun", "torchvision")


def can_replay(module: GraphModule, examples: Sequence[object]) -> bool:
    *inner, output = module.graph.nodes
    operators = [node for node in inner if node.op != "placeholder"]
    results = [node.meta.get("example_value") if isinstance(node, Node) else None for node in output.args[0]]
    return (
        len(operators) >= _MIN_OPERATORS
        and all(map(_is_pure, operators))
        and all(type(x) in (torch.Tensor, torch.nn.Parameter, torch.SymInt, int) for x in examples)
        and all(isinstance(x, torch.Tensor) and not x.requires_grad for x in results)
    )


class ReplayedGraph:
    def __init__(self, module: GraphModule, examples: Sequence[object]) -> None:
        self._forward = module.forward
        self._numbers = [place for place, x in enumerate(examples) if not isinstance(x, torch.Tensor)]
        self._refusals = 0
        calls = torch.classes.tenun.CompiledGraph()
        self._replay, self._begin, self._end = calls.replay, calls.begin, calls.end

    def __call__(self, *arguments: Any) -> Any:
        if self._refusals >= _MAX_REFUSALS:
            return self._forward(*arguments)
        tensors = list(arguments)
        numbers = [tensors.pop(place) for place in reversed(self._numbers)]
        results = self._replay(tensors, numbers)
        if results is None:
            capture = self._begin(tensors, numbers)
            results = self._forward(*arguments)
            if capture is not None:
                self._refusals = 0 if self._end(capture, list(results)) else self._refusals + 1
        return tuple(results)


def _is_pure(node: Node) -> bool:
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return str(node.target).partition(".")[0] in _PURE_LIBRARIES
    return node.op in ("call_function", "call_method") and not isinstance(node.target, HigherOrderOperator)
