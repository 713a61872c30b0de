"""Operators that run as PyTorch's decompositions, traced once and replayed."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample
from torch._decomp import decomposition_table
from torch.utils.flop_counter import FlopCounterMode

import tenun

EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 0.25, 2.5, 1e-20, -30.0, 100.0, -1e20, math.inf, -math.inf, math.nan, 1e-3]

CALLS = {
    "prelu": lambda x: F.prelu(x, x[1]),
    "weight_norm": lambda x: torch._weight_norm(x, x[:, 1:2], 0),
    "aminmax": lambda x: x.aminmax(dim=1),
    "channel_shuffle": lambda x: F.channel_shuffle(x.view(1, 4, 4), 2),
    "unfold": lambda x: F.unfold(x[None], 2, padding=1, stride=2),
    "glu": F.glu,
    "hardshrink": F.hardshrink,
    "softshrink": F.softshrink,
    "heaviside": lambda x: x.heaviside(x.t()),
    "isin": lambda x: (torch.isin(x, x[3]), torch.isin(x[2:], x.repeat(2, 1)), torch.isin(x, 0), torch.isin(0, x)),
    "cross": lambda x: torch.linalg.cross(x[:, :3], x[:1, 1:]),
    "logsigmoid": F.logsigmoid,
    "logaddexp2": lambda x: torch.logaddexp2(x[:, :, None], x[3]),
    "logit": lambda x: (x.logit(), x.logit(0.25)),
    "mish": F.mish,
    "renorm": lambda x: x.renorm(2, 0, 1.0),
    "round": lambda x: (x.round(decimals=1), x.round(decimals=-1)),
    "sinc": torch.sinc,
    "entr": torch.special.entr,
    "log_ndtr": lambda x: torch.special.log_ndtr(x.detach()) + x,
    "trace": lambda x: x[:3].trace(),
    "windows": lambda x: x.unfold(1, 3, 1) * 2,
}
WITHOUT_GRADIENT = {"aminmax", "heaviside", "isin"}


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_the_kernel_at_the_edges(name):
    assert_matches_cpu(CALLS[name], torch.tensor(EDGES).view(4, 4).requires_grad_(name not in WITHOUT_GRADIENT))


def test_writes_in_place_and_into_out():
    assert_matches_cpu(lambda x: (x.t()[1].sinc_(), torch.sinc(x, out=x.new_empty(0))), sample(3, 4))


def test_the_result_has_the_strides_of_the_kernel():
    x = sample(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert F.mish(x.to("tenun")).stride() == F.mish(x).stride()


MISTAKES = {
    "type_without_a_kernel": lambda x: F.softshrink(x.long()),
    "odd_size": lambda x: F.glu(x, 0),
    "option_out_of_range": lambda x: F.softshrink(x, -1.0),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_refuses_what_the_cpu_refuses(name):
    assert_refused_like_cpu(MISTAKES[name], sample(3, 4))


def test_is_traced_once_for_each_signature(monkeypatch):
    op, shapes = torch.ops.aten.mish.default, []
    decomposition = decomposition_table[op]
    monkeypatch.setitem(decomposition_table, op, lambda x: shapes.append(x.shape) or decomposition(x))
    for size in (101, 101, 102, 101):
        F.mish(sample(size).to("tenun"))
    assert shapes == [(101,), (102,)]


@pytest.mark.filterwarnings("ignore:tenun runs")
@pytest.mark.parametrize(
    ("size", "decomposition"),
    [(103, F.mish), (104, lambda x: x * x.sum().item()), (105, lambda x: x + torch.tensor([0.0], device=x.device))],
    ids=["leads_back", "reads_a_value", "holds_constants"],
)
def test_what_cannot_be_replayed_falls_back(monkeypatch, size, decomposition):
    monkeypatch.setitem(decomposition_table, torch.ops.aten.mish.default, decomposition)
    assert_matches_cpu(F.mish, sample(size), falls_back=True)


def test_the_modes_of_the_caller_do_not_reach_inside():
    x, fallbacks = sample(7, 7, dtype=torch.float16), tenun.stats()["fallbacks"]
    with torch.autocast("tenun"), torch.device("tenun"), torch.inference_mode(), FlopCounterMode(display=False):
        actual = x.to("tenun").trace(), F.mish(x.to("tenun"))
    torch.testing.assert_close([y.cpu() for y in actual], [x.trace(), F.mish(x)])
    assert tenun.stats()["fallbacks"] == fallbacks


def test_threads_trace_and_replay_side_by_side():
    def gradient(size, device="tenun"):
        x = sample(size, 6).to(device).requires_grad_()
        return torch.autograd.grad(F.glu(x).sum(), x)[0].cpu()

    sizes, fallbacks = [11, 12] * 6, tenun.stats()["fallbacks"]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(gradient, sizes)), [gradient(size, "cpu") for size in sizes])
    assert tenun.stats()["fallbacks"] == fallbacks


def test_nothing_slow_is_imported_until_one_is_needed():
    code = "import sys, tenun.torch; print([name for name in ('sympy', 'torch._dynamo') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
