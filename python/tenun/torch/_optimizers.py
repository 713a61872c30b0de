"""Has Adam, AdamW and SGD record a whole step in one call, where PyTorch would take their `foreach` form."""

import functools
from collections.abc import Callable
from typing import Any

import torch

Tensors = list[torch.Tensor]
_Step = Callable[..., None]

_OPTIONS = {"lr", "weight_decay", "maximize", "grad_scale", "found_inf"}
_ADAM_OPTIONS = {"amsgrad", "beta1", "beta2", "eps", "decoupled_weight_decay"}
_ADAM_OPTIONS |= {"has_complex", "capturable", "differentiable"}
_SGD_OPTIONS = {"momentum", "dampening", "nesterov", "has_sparse_grad"}
# Comparing devices takes a fraction of the time that asking one for its type does.
DEVICE = torch.device("privateuseone", 0)
_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}


def adam(foreach: _Step) -> _Step:
    return _try_first(_adam, foreach, lists=6, known=_OPTIONS | _ADAM_OPTIONS)


def sgd(foreach: _Step) -> _Step:
    return _try_first(_sgd, foreach, lists=3, known=_OPTIONS | _SGD_OPTIONS)


def choose_form(choose: Callable[..., tuple[bool, bool]]) -> Callable[..., tuple[bool, bool]]:
    """Gives PyTorch's own answer for plain weights on the device, which is `foreach` and not `fused`, but sooner."""

    @functools.wraps(choose)
    def choose_quickly(weights: Tensors, differentiable: bool, use_fused: bool = False) -> tuple[bool, bool]:
        is_default = not differentiable and not use_fused and not torch.compiler.is_compiling()
        if is_default and are_plain(weights) and {weight.device for weight in weights} == {DEVICE}:
            return False, True
        return choose(weights, differentiable, use_fused)

    return choose_quickly


def _try_first(shortcut: Callable[..., bool], foreach: _Step, lists: int, known: set[str]) -> _Step:
    """A call with other options than the known ones, as a later PyTorch may make, goes its own way."""

    @functools.wraps(foreach)
    def step(*tensors: Tensors, **options: Any) -> None:
        is_known = not torch.compiler.is_compiling() and len(tensors) == lists and options.keys() == known
        if not (is_known and _is_ours(tensors[0], options) and shortcut(*tensors, options)):
            foreach(*tensors, **options)

    return step


def _is_ours(weights: Tensors, options: dict[str, Any]) -> bool:
    is_scaled = options["grad_scale"] is not None or options["found_inf"] is not None
    if not weights or weights[0].device != DEVICE or is_scaled:
        return False
    return are_plain(weights) and not torch.is_grad_enabled()


def are_plain(weights: Tensors) -> bool:
    return set(map(type, weights)) <= _PLAIN_TYPES and not torch._C._are_functorch_transforms_active()


def are_numbers(values: list[Any]) -> bool:
    return set(map(type, values)) <= {float, int} or all(isinstance(value, (float, int)) for value in values)


def _adam(
    weights: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    greatest: Tensors,
    steps: Tensors,
    options: dict[str, Any],
) -> bool:
    numbers = [options["lr"], options["beta1"], options["beta2"], options["weight_decay"], options["eps"]]
    if options["capturable"] or options["differentiable"] or not are_numbers(numbers):
        return False
    states = means, squares, greatest if options["amsgrad"] else [], steps
    flags = bool(options["maximize"]), bool(options["decoupled_weight_decay"])
    return bool(torch.ops.tenun.adam_step.default(weights, gradients, *states, *numbers, *flags))


def _sgd(weights: Tensors, gradients: Tensors, velocities: list[torch.Tensor | None], options: dict[str, Any]) -> bool:
    numbers = [options["lr"], options["momentum"], options["dampening"], options["weight_decay"]]
    if not are_numbers(numbers):
        return False
    known = velocities if options["momentum"] != 0 else []
    are_new = [velocity is None for velocity in known]
    filled = [torch.empty_like(gradients[place]) if old is None else old for place, old in enumerate(known)]
    flags = bool(options["nesterov"]), bool(options["maximize"])
    if not torch.ops.tenun.sgd_step.default(weights, gradients, filled, are_new, *numbers, *flags):
        return False
    known[:] = filled
    return True
