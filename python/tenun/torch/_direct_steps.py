"""Steps PyTorch's own Adam, AdamW and SGD without their Python, which takes longer than all of a small model's kernels.

That is possible once each weight has its state, as the step then changes nothing on the host but Adam's counts.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer

from tenun.torch._optimizers import Tensors, are_numbers, are_plain

_Group = dict[str, Any]
_Arguments = tuple[Any, ...]


class Step(NamedTuple):
    operator: Callable[..., bool]
    groups: list[_Arguments]

    def take(self) -> bool:
        """Does nothing, and returns False, unless the operator can step all groups."""
        first, *others = self.groups
        # The first group's own step shows whether it can be taken, before it changes anything.
        for arguments in others:
            if not self.operator(*arguments, is_dry_run=True):
                return False
        if not self.operator(*first):
            return False
        for arguments in others:
            self.operator(*arguments)
        return True


@functools.lru_cache(maxsize=64)
def is_stock(step: Callable[..., Any]) -> bool:
    """Whether a function such as `step` is PyTorch's, with no other wrappers than PyTorch's."""

    def is_foreign(function: Callable[..., Any]) -> bool:
        return (
            not getattr(function, "__globals__", {}).get("__name__", "").startswith(("torch.optim.", "torch._dynamo."))
        )

    return not is_foreign(inspect.unwrap(step, stop=is_foreign))


def prepare(optimizer: Optimizer) -> Step | None:
    """None for a step that is anything but the common one, also if it has options that a later PyTorch has added."""
    kind = _KINDS.get(type(optimizer))
    if (
        kind is None
        or not optimizer.defaults.keys() <= kind.options
        or not vars(optimizer).keys().isdisjoint(_OVERRIDES)
    ):
        return None
    if not all(map(is_stock, kind.helpers(type(optimizer)))):
        return None
    groups = []
    for group in optimizer.param_groups:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            continue
        is_default_form = group["foreach"] in (None, True) and not group["fused"] and not group["differentiable"]
        arguments = kind.arguments(optimizer, group, weights) if is_default_form and are_plain(weights) else None
        if arguments is None:
            return None
        groups.append(arguments)
    return Step(getattr(torch.ops.tenun, kind.operator).default, groups) if groups else None


def _adam_arguments(optimizer: Optimizer, group: _Group, weights: Tensors) -> _Arguments | None:
    numbers = [group["lr"], *group["betas"], group["weight_decay"], group["eps"]]
    states: list[Any] = list(map(optimizer.state.get, weights))
    if not all(states) or group["capturable"] or not are_numbers(numbers):
        return None
    return (
        weights,
        [weight.grad for weight in weights],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [state["max_exp_avg_sq"] for state in states] if group["amsgrad"] else [],
        [state["step"] for state in states],
        *numbers,
        bool(group["maximize"]),
        bool(group["decoupled_weight_decay"]),
    )


def _sgd_arguments(optimizer: Optimizer, group: _Group, weights: Tensors) -> _Arguments | None:
    numbers = [group["lr"], group["momentum"], group["dampening"], group["weight_decay"]]
    if not are_numbers(numbers):
        return None
    with_momentum = weights if group["momentum"] != 0 else []
    velocities = [optimizer.state.get(weight, {}).get("momentum_buffer") for weight in with_momentum]
    if type(None) in map(type, velocities):
        return None
    gradients = [weight.grad for weight in weights]
    are_new = [False] * len(velocities)
    return weights, gradients, velocities, are_new, *numbers, bool(group["nesterov"]), bool(group["maximize"])


class _Kind(NamedTuple):
    operator: str
    arguments: Callable[[Optimizer, _Group, Tensors], _Arguments | None]
    options: set[str]
    helpers: Callable[[Any], list[Callable[..., Any]]]  # What `step` calls, which a program may have replaced.


_OVERRIDES = {"grad_scale", "found_inf", "_init_group"}
_OPTIONS = {"lr", "weight_decay", "maximize", "foreach", "fused", "differentiable"}
_ADAM = _Kind(
    "adam_step",
    _adam_arguments,
    _OPTIONS | {"betas", "eps", "amsgrad", "capturable", "decoupled_weight_decay"},
    lambda kind: [kind._init_group, sys.modules[Adam.__module__].adam],
)
_SGD = _Kind(
    "sgd_step",
    _sgd_arguments,
    _OPTIONS | {"momentum", "dampening", "nesterov"},
    lambda kind: [kind._init_group, sys.modules[SGD.__module__].sgd],
)
_KINDS: dict[type, _Kind] = {Adam: _ADAM, AdamW: _ADAM, SGD: _SGD}
