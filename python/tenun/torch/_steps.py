"""An optimizer's step ends the pending graph. One that does not fit the device is undone."""

import torch
from torch.optim import optimizer as optimizers

from tenun import _core

_UNDONE = (
    "The optimizer's step was undone, as were earlier writes in place that cannot be computed either. "
    "Drop the loss and the gradients before going on."
)
_PARTLY_RUN = " But part of the step had already run, as it does where it reads a value, and that part stands."

# By the identity of each optimizer that is amid a step, how many weights had a state before it.
_states_before: dict[int, int] = {}


def watch_optimizers() -> None:
    optimizers.register_optimizer_step_pre_hook(_begin)
    optimizers.register_optimizer_step_post_hook(_end)


def _begin(optimizer: torch.optim.Optimizer, *_: object) -> None:
    _states_before[id(optimizer)] = len(optimizer.state)
    _core.begin_step()


def _end(optimizer: torch.optim.Optimizer, *_: object) -> None:
    states_before = _states_before.pop(id(optimizer), len(optimizer.state))
    try:
        _core.cut()
    except MemoryError as error:
        caveat = "" if _core.is_step_pending() else _PARTLY_RUN
        torch.ops.tenun.undo_step()
        _undo_on_host(optimizer, states_before)
        raise torch.OutOfMemoryError(f"{error}. {_UNDONE}{caveat}") from None


def _undo_on_host(optimizer: torch.optim.Optimizer, states_before: int) -> None:
    for weight in list(optimizer.state)[states_before:]:
        del optimizer.state[weight]
    for weight, state in optimizer.state.items():
        if "step" in state and weight.grad is not None and getattr(state["step"], "is_cpu", True):
            state["step"] -= 1
