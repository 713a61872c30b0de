"""An optimizer's step ends the pending graph, and is all or nothing.

The recorder undoes what a step has written on the device. What an optimizer keeps on the host is saved here.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from tenun import _core
from tenun.torch import _direct_steps, _dynamo
from tenun.torch._optimizers import DEVICE
from tenun.torch._snapshot import Snapshot

_Function = Callable[..., Any]

_library = torch.library.Library("tenun", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]


class _Thread(threading.local):
    snapshot: Snapshot | None = None  # Of the step that is under way.


_thread = _Thread()
_errors_seen: weakref.WeakKeyDictionary[GradScaler, int] = weakref.WeakKeyDictionary()


def register_interrupt() -> None:
    """The bridge raises KeyboardInterrupt by calling this operator."""
    _library.define("_interrupt() -> ()")  # type: ignore[no-untyped-call, unused-ignore]
    _library.impl("_interrupt", _interrupt, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call, unused-ignore]


def make_atomic(add_hooks: _Function) -> _Function:
    """PyTorch calls `add_hooks` once for each class, so those that it has met already are wrapped here."""
    for kind in _with_subclasses(Optimizer):
        if getattr(vars(kind).get("step"), "hooked", False):
            kind.step = _atomic(kind.step, kind.step)
    return staticmethod(lambda step: _atomic(add_hooks(step), step))


def run_step(step: Callable[[], Any], *containers: Any) -> Any:
    """Runs `step` and the pending graph. If either raises, the device's variables and the containers are as before."""
    if _thread.snapshot is not None:
        _thread.snapshot.add(containers)
        return step()
    snapshot = Snapshot()
    if containers:
        snapshot.add(containers)
    try:
        _thread.snapshot = snapshot
        _core.begin_step()
        result = step()
        _core.end_step()
        return result
    except BaseException as error:
        if _core.abandon_step():
            snapshot.restore()
        if isinstance(error, MemoryError):
            raise torch.OutOfMemoryError(*error.args) from None
        raise
    finally:
        _thread.snapshot = None


_run_step_outside_dynamo: _Function = _disable_dynamo(run_step)


def _interrupt() -> None:
    raise KeyboardInterrupt


def _with_subclasses(kind: Any) -> set[Any]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _uses_device(optimizer: Optimizer) -> bool:
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.device == DEVICE:
                return True
    return False


def _is_observed(optimizer: Optimizer) -> bool:
    """Otherwise PyTorch's wrapper would only label the step for no profiler, which takes 5% of a small one."""
    has_own_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    has_global_hooks = _global_optimizer_pre_hooks or _global_optimizer_post_hooks
    return bool(has_own_hooks or has_global_hooks) or torch._C._autograd._profiler_enabled()


def _atomic(step: _Function, without_hooks: _Function) -> _Function:
    is_stock = _direct_steps.is_stock(without_hooks)

    def step_directly(optimizer: Optimizer, direct: _direct_steps.Step) -> None:
        if not direct.take():
            run_step(functools.partial(without_hooks, optimizer), vars(optimizer))

    @functools.wraps(step)
    def atomic_step(optimizer: Optimizer, /, *arguments: Any, **options: Any) -> Any:
        if not _uses_device(optimizer):
            return step(optimizer, *arguments, **options)
        if torch.compiler.is_compiling():
            return _run_step_outside_dynamo(functools.partial(step, optimizer, *arguments, **options), vars(optimizer))
        is_observed = _is_observed(optimizer)
        is_plain_call = is_stock and not (is_observed or arguments or options)
        if is_plain_call and (direct := _direct_steps.prepare(optimizer)):
            return run_step(functools.partial(step_directly, optimizer, direct))
        chosen = step if is_observed else without_hooks
        return run_step(functools.partial(chosen, optimizer, *arguments, **options), vars(optimizer))

    return atomic_step


def without_label(zero_grad: _Function) -> _Function:
    @functools.wraps(zero_grad)
    def drop_gradients(optimizer: Optimizer, set_to_none: bool = True) -> None:
        is_observed = torch.compiler.is_compiling() or torch._C._autograd._profiler_enabled()
        is_set_up = hasattr(optimizer, "_zero_grad_profile_name")
        if is_observed or not (set_to_none and is_set_up and _uses_device(optimizer)):
            zero_grad(optimizer, set_to_none)
            return
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.grad = None

    _dynamo.pass_over(drop_gradients, with_callees=True)
    return drop_gradients


def _is_on_device(scaler: GradScaler) -> bool:
    scale = getattr(scaler, "_scale", None)
    return scale is not None and scale.device.type == "tenun"


def starting_afresh(scale: _Function) -> _Function:
    """An error keeps a loop from `update`, so the scaler would take the next gradients for unscaled already."""

    @functools.wraps(scale)
    def scale_afresh(scaler: Any, /, *arguments: Any, **options: Any) -> Any:
        scaled = scale(scaler, *arguments, **options)
        if _is_on_device(scaler):
            errors = _core.errors_thrown()
            if errors != _errors_seen.get(scaler, errors):
                scaler._per_optimizer_states.clear()
            _errors_seen[scaler] = errors
        return scaled

    return scale_afresh


def leaving_no_scale(step: _Function) -> _Function:
    """A fused optimizer is lent the scale for one step. One that is left over would be applied twice in the next."""

    @functools.wraps(step)
    def step_or_clean(scaler: GradScaler, optimizer: Optimizer, *arguments: Any, **options: Any) -> Any:
        try:
            return step(scaler, optimizer, *arguments, **options)
        except BaseException:
            if _is_on_device(scaler):
                vars(optimizer).pop("grad_scale", None)
                vars(optimizer).pop("found_inf", None)
            raise

    return step_or_clean
