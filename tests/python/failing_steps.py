"""Has a training step fail at each point in turn, with each optimizer, and compares all state. It prints how many
failures of each kind it met. faulty_backend.cpp must be preloaded."""

import contextlib
import ctypes
import itertools
import json
import random

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import tenun.torch  # noqa: F401

OPTIMIZERS = {
    name: (kind, {})
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and kind not in (optim.Optimizer, optim.SparseAdam)
} | {
    "SGD": (optim.SGD, {"momentum": 0.9}),
    "LBFGS": (optim.LBFGS, {"max_iter": 2, "history_size": 1, "lr": 0.1}),
    "Muon": (optim.Muon, {"ns_steps": 1}),
    "fused Adam": (optim.Adam, {"fused": True}),
}
allow_allocations = ctypes.CDLL(None).allow_allocations


class Run:
    def __init__(self, kind, options):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3, affine=False)).to("tenun")
        self.optimizer = kind(self.model.parameters(), **options)
        self.inputs, self.labels = torch.randn(5, 4), torch.tensor([[0], [2], [1], [1], [0]])

    def backward(self):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(self.inputs.to("tenun")), self.labels.to("tenun").squeeze(1))
        loss.backward()
        return loss

    def step(self):
        self.optimizer.step(self.backward)

    def state(self):
        state = self.model.state_dict(), self.optimizer.state_dict()["state"]
        return tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), state)


class PlainRun(Run):
    def step(self):
        self.backward()
        self.optimizer.step()


class FaultAt(TorchDispatchMode):
    """Calls `fault` before the operator of this number."""

    def __init__(self, number, fault):
        super().__init__()
        self.number, self.fault, self.calls = number, fault, 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.calls += 1
        if self.calls == self.number + 1:
            self.fault()
        return operator(*arguments, **options or {})


def interrupt():
    raise KeyboardInterrupt


def use_bad_index():
    torch.ones(2, device="tenun")[torch.ones(1, dtype=torch.long, device="tenun") + 1]


@contextlib.contextmanager
def starving_after(allocations):
    allow_allocations(allocations)
    try:
        yield
    finally:
        allow_allocations(-1)


def fails_and_changes_nothing(run, fault, error):
    before = run.state()
    try:
        with fault:
            run.step()
    except error:
        torch.testing.assert_close(run.state(), before, rtol=0, atol=0)
        return True
    return False


def fail_at_each_point(run, fault, error):
    """Ends with a step that succeeds, and gives the number of those that failed."""
    return next(point for point in itertools.count() if not fails_and_changes_nothing(run, fault(point), error))


def try_optimizer(kind, options, dice):
    plain = Run if kind is optim.LBFGS else PlainRun
    run, control = plain(kind, options), plain(kind, options)
    # The first step makes the optimizer's state, and the second overwrites it.
    counts = {"allocations": sum(fail_at_each_point(run, starving_after, torch.OutOfMemoryError) for _ in range(2))}
    control.step(), control.step()
    torch.testing.assert_close(run.state(), control.state())

    # With a closure, the forward and backward passes are part of the optimizer's step.
    run.__class__ = Run
    counts["interrupts"] = fail_at_each_point(run, lambda point: FaultAt(point, interrupt), KeyboardInterrupt)
    # Each of these makes a new graph, so a sample of the points must do.
    points = dice.sample(range(counts["interrupts"]), 4)
    counts["indices"] = sum(fails_and_changes_nothing(run, FaultAt(at, use_bad_index), IndexError) for at in points)
    run.step(), control.step(), control.step()
    torch.testing.assert_close(run.state(), control.state())
    return counts


if __name__ == "__main__":
    print(json.dumps({name: try_optimizer(*OPTIMIZERS[name], random.Random(name)) for name in OPTIMIZERS}))
