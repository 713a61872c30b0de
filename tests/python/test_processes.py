"""Ctrl-C, threads, forks and exits, in processes of their own."""

import os
import subprocess
import sys

import pytest

INTERRUPTED = """
import os, signal, threading, torch, tenun.torch

def step(x, turn):
    for _ in range(20):
        x = x @ shift + turn
    torch.tenun.synchronize()
    return x

shift = torch.eye(256).roll(1, 0).to("tenun")
start = torch.arange(256.0).expand(256, 256)
history = [step(start.to("tenun"), 0)]
for delay in range(1, 9):
    try:
        threading.Timer(delay / 100, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            history.append(step(history[-1], len(history) % 2))
    except KeyboardInterrupt:
        turns = len(history)
        assert torch.equal(history[-1].cpu(), start.roll(-20 * turns, 1) + 20 * (turns // 2))
        print("interrupted")
"""

# The signal comes once the graph has begun to run. Its first step overwrites `x` unless that is held.
LONG_GRAPH = """
import os, signal, threading, time, torch, tenun.torch

def launched():
    return tenun.stats()["kernels_launched"]

def interrupt(before):
    while launched() == before:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

shift = torch.eye(1024).roll(1, 0).to("tenun")
start = torch.arange(1024.0).expand(1024, 1024)
x = start.to("tenun")
held = x if os.environ["HOLDS"] else None
x = x.sqrt().square().round()
for _ in range(int(os.environ["PRODUCTS"])):
    x = x @ shift + 1
threading.Thread(target=interrupt, args=[launched()]).start()
try:
    x.cpu()
    time.sleep(60)
except KeyboardInterrupt:
    print(launched(), flush=True)
"""
FINISH = """
assert torch.equal(x.cpu(), start.roll(-150, 1) + 150)
print(launched())
"""

CHECKPOINTED = """
import torch, tenun.torch
from torch import nn
from torch.utils.checkpoint import checkpoint

blocks = [nn.Sequential(*[m for _ in range(4) for m in (nn.Linear(32, 32), nn.GELU())]).to("tenun") for _ in range(8)]
for reentrant in (False, True, None):
    x = torch.randn(16384, 32).to("tenun").requires_grad_()
    for block in blocks:
        x = block(x) if reentrant is None else checkpoint(block, x, use_reentrant=reentrant)
    x.square().mean().backward()
    torch.tenun.synchronize()
    print(tenun._core.peak_device_bytes())
"""

CHECKED_WRITES = """
import torch, tenun.torch

weights = [torch.ones(512, 512).to("tenun").requires_grad_() for _ in range(16)]
optimizer = torch.optim.SGD(weights)
for loss in (torch.nn.MSELoss(), torch.nn.BCELoss()):
    optimizer.zero_grad()
    x = torch.ones(2, 512).to("tenun")
    for weight in weights:
        x = (x @ weight).sigmoid()
    loss(x, torch.ones_like(x)).backward()
    optimizer.step()
    print(tenun._core.peak_device_bytes() / sum(weight.nbytes for weight in weights))

cache = torch.ones(4096, 8192).to("tenun")
cache[3] = 2
torch.multinomial(cache[:8].sum(0), 1).item()
print(tenun._core.peak_device_bytes() / cache.nbytes)
"""

BUSY = """
import os, threading, torch, tenun.torch

def work():
    x = torch.ones(200, 200, device="tenun")
    while not done.is_set():
        assert (x @ x).sum().item() == 200**3
        started.set()

started, done = threading.Event(), threading.Event()
threading.Thread(target=work).start()
started.wait()
pending = torch.arange(5, device="tenun") * 2
for _ in range(10):
    if (child := os.fork()) == 0:
        os._exit(int((pending + 1).sum().item()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
done.set()
unread = pending.exp()
"""

FORKED = """
import os, signal, threading, numpy as np, tenun, tenun.onnx
{}
def work():
    while True:
        assert (square(x) == 300).all()
        started.set()

x, started = np.ones((300, 300), np.float32), threading.Event()
threading.Thread(target=work, daemon=True).start()
# The first children are forked while the thread opens the device and compiles.
for turn in range(8):
    if turn == 4:
        started.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(square(x).mean() + square(x[:7]).mean()) // 100)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""

SQUARES = {
    "onnx": """
import onnx.parser
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
    square (float[n,300] x) => (float[n,n] y) { turned = Transpose(x)  y = MatMul(x, turned) }''')
session = tenun.onnx.InferenceSession(model.SerializeToString())
square = lambda x: session.run(None, {"x": x})[0]
""",
    "tile": 'square = tenun.tile("function (X[N, K]) -> (Y) { Y[i, j : N, N] = +(X[i, k] * X[j, k]); }")',
}

LATE = """
import torch, tenun.torch

class Meter:
    def __del__(self):
        print(*self.total.tolist())

meter = Meter()
meter.total = torch.ones(2, device="tenun") * 3
"""

TILE_AT_EXIT = """
import threading, numpy as np, tenun

def work():
    while True:
        double(np.ones(2, np.float32))
        started.set()

double = tenun.tile("function (I[N]) -> (O) { O = I + I; }")
started = threading.Event()
threading.Thread(target=work, daemon=True).start()
print(started.wait())
"""


def run(script, **variables):
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_ctrl_c_raises_and_leaves_each_value_right():
    assert run(INTERRUPTED) == ["interrupted"] * 8


@pytest.mark.parametrize("holds", ["", "1"], ids=["overwritten", "held"])
def test_ctrl_c_stops_a_long_graph_and_the_process_need_not_finish_it(holds):
    (launched,) = run(LONG_GRAPH, TENUN_DEVICE="cpu", HOLDS=holds, PRODUCTS="2000")
    assert int(launched) < 2000


@pytest.mark.parametrize("holds", ["", "1"], ids=["overwritten", "held"])
def test_a_graph_that_ctrl_c_has_stopped_gives_the_right_values_later(holds):
    assert run(LONG_GRAPH + FINISH, TENUN_DEVICE="cpu", HOLDS=holds, PRODUCTS="150")


def test_checkpointing_saves_memory():
    _, checkpointed, plain = map(int, run(CHECKPOINTED, TENUN_DEVICE="cpu"))
    assert checkpointed < 0.5 * plain


def test_graphs_with_checks_still_write_in_place():
    copies_unchecked, copies_checked, copies_of_cache = map(float, run(CHECKED_WRITES, TENUN_DEVICE="cpu"))
    assert copies_checked < copies_unchecked + 0.1
    assert copies_of_cache < 1.5


def test_a_process_may_fork_while_a_thread_computes_and_exit_with_work_pending():
    assert run(BUSY, TENUN_DEVICE="cpu") == ["25"] * 10


def test_a_child_may_run_a_backward_pass_after_its_parent_has_trained_on_the_device():
    script = """
import os, torch, tenun.torch

def gradient(device):
    x = torch.ones(1, device=device, requires_grad=True)
    (x * 3).backward()
    return x.grad.item()

gradient("tenun")
if os.fork() == 0:
    print(gradient("cpu"), gradient("tenun"), flush=True)
    os._exit(0)
os.wait()
"""
    assert run(script, TENUN_DEVICE="cpu") == ["3.0", "3.0"]


@pytest.mark.parametrize("frontend", SQUARES)
def test_a_child_can_call_what_another_thread_was_running_at_the_fork(frontend):
    assert run(FORKED.format(SQUARES[frontend]), TENUN_DEVICE="cpu") == ["6"] * 8


def test_a_process_may_exit_while_a_daemon_thread_computes():
    assert run(TILE_AT_EXIT) == ["True"]


def test_a_tensor_can_be_computed_while_python_ends():
    assert run(LATE, TENUN_DEVICE="cpu") == ["3.0", "3.0"]


def test_a_computed_tensor_on_xla_can_be_read_while_python_ends():
    assert run(LATE + "torch.tenun.synchronize()", TENUN_DEVICE="xla") == ["3.0", "3.0"]


def test_importing_loads_no_array_library_and_shows_few_names():
    script = """
import sys, tenun
print(*{"numpy", "torch", "rich", "click"} & set(sys.modules), *(name for name in dir(tenun) if name[0] != "_"))
"""
    assert run(script) == ["Stats", "TileFunction", "stats", "tile"]
