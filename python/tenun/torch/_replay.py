"""A compiled graph that needs no gradients goes straight to its plan, with no call for each operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node

# A smaller graph gains more by fusing with the work around it.
_MIN_OPERATORS = 16
# Trying to capture a graph cuts the pending one. After this many refusals in a row, the tries grow ever rarer.
_MAX_REFUSALS = 4
# Any other operator or function may have state or effects that the device does not see.
_PURE_LIBRARIES = ("aten", "prims", "tenun", "torchvision")
_PURE_PACKAGES = ("torch", "builtins", "math", "operator", "_operator")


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
        tensors = list(arguments)
        numbers = [tensors.pop(place) for place in reversed(self._numbers)]
        results = self._replay(tensors, numbers)
        if results is not None:
            return tuple(results)
        is_worth_trying = self._refusals < _MAX_REFUSALS or self._refusals.bit_count() == 1
        capture = self._begin(tensors, numbers) if is_worth_trying else None
        results = self._forward(*arguments)
        is_captured = capture is not None and self._end(capture, list(results))
        self._refusals = 0 if is_captured else self._refusals + 1
        return results


def _is_pure(node: Node) -> bool:
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return str(node.target).partition(".")[0] in _PURE_LIBRARIES
    if node.op != "call_function" or isinstance(node.target, HigherOrderOperator):
        return node.op == "call_method"
    name = getattr(node.target, "__name__", "")
    # A capture notices a change in the mode of gradients, but not one in any other global setting.
    if name.startswith(("_set_", "set_")) and name != "_set_grad_enabled":
        return False
    owner = getattr(node.target, "__objclass__", node.target)
    return str(getattr(owner, "__module__", "")).partition(".")[0] in _PURE_PACKAGES
