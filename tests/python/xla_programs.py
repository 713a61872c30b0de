"""Programs for the `xla` device, which a process must choose before it starts. The arguments name those to run."""

import gc
import resource
import signal
import sys
import threading
from pathlib import Path

import jax
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tenun.torch
from tenun import _xla


def a_schedule_compiles_nothing_and_leaves_the_weights_on_the_device():
    moved = []
    for name in ("upload", "download"):
        method = getattr(_xla.Client, name)
        setattr(_xla.Client, name, lambda self, view, *rest, f=method: moved.append(len(view)) or f(self, view, *rest))

    def train(device):
        torch.manual_seed(0)
        layers = [nn.Conv2d(2, 64, 3, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(256, 10)]
        model = nn.Sequential(*layers).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8)
        images, labels = torch.randn(8, 4, 2, 9, 9).to(device), torch.randint(10, (8, 4)).to(device)
        for step in range(8):
            loss = F.cross_entropy(model(images[step]), labels[step])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            yield loss.item()

    losses = []
    for loss in train("tenun"):
        losses.append(loss)
        if len(losses) == 3:
            compiled, weights = tenun.stats()["kernels_compiled"], [a for a in jax.live_arrays() if a.size == 2560]
            moved.clear()
    torch.testing.assert_close(losses, list(train("cpu")), rtol=1e-4, atol=0)
    assert tenun.stats()["kernels_compiled"] == compiled
    assert 0 < max(moved) < 64 * 2 * 9 * 4
    assert sum(array.is_deleted() for array in weights) >= 2, "the weight and its momentum were not donated"


def threads_that_hold_the_gil_do_not_block_a_graph():
    x = torch.zeros(3, device="tenun")
    done = threading.Event()

    def read_with_the_gil():
        while not done.is_set():
            x.untyped_storage().nbytes(), repr(x.untyped_storage()[0])

    reader = threading.Thread(target=read_with_the_gil)
    reader.start()
    for _ in range(30):
        x.add_(1).tolist()
    done.set()
    reader.join()
    assert x.tolist() == [30] * 3


def handlers_and_finalizers_may_use_the_device():
    x, seen = torch.ones(2, device="tenun"), []

    class Cycle:
        def __del__(self):
            seen.append((x + 1).tolist())

    def interrupt(self, *arguments):
        _xla.Client.execute = execute
        cycle = Cycle()
        cycle.itself = cycle
        del cycle
        signal.raise_signal(signal.SIGUSR1)
        assert len([[] for _ in range(10_000)]) > gc.get_threshold()[0]
        return execute(self, *arguments)

    signal.signal(signal.SIGUSR1, lambda *_: seen.append((x + 1).tolist()))
    execute, _xla.Client.execute = _xla.Client.execute, interrupt
    assert (x + 1).tolist() == [2, 2]
    gc.collect()
    assert seen == [[2, 2]] * 2


def slices_at_any_offsets_settle_on_one_program():
    whole = torch.arange(512.0).view(64, 8)
    flat = (whole.to("tenun") + 1).view(-1)
    torch.tenun.synchronize()
    compiled = []
    for offsets in [[1, 2, 3], [8, 2, 3], [1, 16, 3], [24, 2, 8]]:
        expected = torch.stack([whole.view(-1)[at : at + 16] + 1 for at in offsets])
        assert torch.equal(torch.stack([flat[at : at + 16] for at in offsets]).cpu(), expected)
        compiled.append(tenun.stats()["kernels_compiled"])
    assert len(set(compiled)) == 1


def mistakes_are_raised_and_the_device_goes_on():
    x = torch.arange(4.0).to("tenun")
    for error, mistake in [(IndexError, lambda: x[x.long() + 1]), (torch.OutOfMemoryError, lambda: x.repeat(2**44))]:
        try:
            mistake().cpu()
        except error:
            continue
        raise AssertionError(error)
    assert x.sum().item() == 6


def a_step_that_fails_leaves_the_weights_that_it_would_be_given():
    model = nn.Sequential(nn.Linear(4, 4096), nn.BatchNorm1d(4096), nn.Linear(4096, 4)).to("tenun")
    optimizer = torch.optim.Adam(model.parameters())

    def step(rows, label):
        optimizer.zero_grad()
        labels = torch.full((rows, 1), label).to("tenun").squeeze(1)
        F.cross_entropy(model(torch.randn(rows, 4).to("tenun")), labels).backward()
        optimizer.step()

    def state():
        return {name: value.cpu() for name, value in model.state_dict().items()}

    step(4, 0)
    before, limits = state(), resource.getrlimit(resource.RLIMIT_DATA)
    failures = [(IndexError, 4, 4)]
    if sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + (1500 << 20), limits[1]))
        failures.append((torch.OutOfMemoryError, 100_000, 0))
    for error, rows, label in failures:
        with pytest.raises(error):
            step(rows, label)
        torch.testing.assert_close(state(), before, rtol=0, atol=0)
    resource.setrlimit(resource.RLIMIT_DATA, limits)
    step(4, 0)
    assert state()["1.num_batches_tracked"] == 2


for name in sys.argv[1:] or [name for name, value in globals().items() if getattr(value, "__module__", "") == __name__]:
    globals()[name]()
    print(name)
