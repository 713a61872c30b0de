"""Recurrent layers and ONNX's control flow as loops, whose compilation does not grow with the sequence."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from layer_checks import assert_agrees as assert_layer_agrees
from layer_checks import randn
from onnx_models import assert_agrees, parse, session
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import tenun
import tenun.torch

LAYERS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
}


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


def counted(name: str, action) -> int:
    before = tenun.stats()[name]
    action()
    return tenun.stats()[name] - before


class Packed(nn.Module):
    def __init__(self, layer, lengths):
        super().__init__()
        self.layer, self.lengths = layer, lengths

    def forward(self, x):
        output, state = self.layer(pack_padded_sequence(x, self.lengths, enforce_sorted=False))
        return output.data, state


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("steps", [1, 19])
def test_each_layer_and_its_gradients(kind, steps):
    state = randn(2, 4, 2, 5).unbind()
    layer = LAYERS[kind](3, 5, 2, bidirectional=True, batch_first=True)
    assert_layer_agrees(layer, randn(2, steps, 3), state if kind == "lstm" else state[0])


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("order", [0, 1, 2])
def test_samples_of_different_lengths(kind, order):
    layer = LAYERS[kind](3, 4, bidirectional=True, dtype=torch.float64)
    with torch.set_grad_enabled(order > 0):
        assert_layer_agrees(Packed(layer, [2, 4, 1]), randn(4, 3, 3, dtype=torch.float64), order=order)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_longer_sequence_plans_only_the_work_around_its_loops(kind):
    def train(steps):
        layer = LAYERS[kind](6, 6).to("tenun")
        layer(randn(steps, 2, 6).to("tenun"))[0].sum().backward()
        assert layer.weight_hh_l0.grad.cpu().isfinite().all()

    train(1000)
    # Before the forward loop, between the two, and after the backward one.
    assert counted("plans_built", lambda: train(3000)) <= 3


@pytest.mark.parametrize("kind", LAYERS)
def test_autocast_gives_a_layer_one_type(kind):
    layer, x = Packed(LAYERS[kind](3, 4), [5, 2]), randn(5, 2, 3, dtype=torch.bfloat16)
    expected = layer(x.float())[0]
    with torch.autocast("tenun", torch.bfloat16):
        output = layer.to("tenun")(x.to("tenun"))[0]
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(output.float().cpu(), expected, rtol=2e-2, atol=2e-2)


def test_the_hidden_weight_is_packed_once():
    layer = nn.RNN(64, 64).to("tenun").requires_grad_(False)

    def launches(steps):
        x = randn(steps, 16, 64).to("tenun")
        layer(x)[0].cpu()
        return counted("kernels_launched", lambda: layer(x)[0].cpu())

    assert launches(48) - launches(16) <= 32


def test_a_bad_label_after_a_recurrent_layer_leaves_the_weights_alone():
    layer = nn.GRU(3, 4).to("tenun")
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    before = [weight.detach().cpu() for weight in layer.parameters()]
    labels = torch.tensor([1, 2]).to("tenun") * 2
    with pytest.raises(IndexError):
        nn.functional.cross_entropy(layer(randn(9, 2, 3).to("tenun"))[0][-1], labels).backward()
        optimizer.step()
    torch.testing.assert_close([weight.detach().cpu() for weight in layer.parameters()], before, rtol=0, atol=0)


MANY_LOOPS = """
import torch, tenun.torch
layer, x = torch.nn.RNN(2, 3, bias=False).requires_grad_(False), torch.randn(9, 500, 2)
sums = lambda x: torch.stack([layer(x[:, :batch])[1].sum() for batch in range(2, 500)]).cpu()
expected = sums(x)
layer.to("tenun")
torch.testing.assert_close(sums(x.to("tenun")), expected, rtol=1e-4, atol=1e-3)
"""


def test_one_graph_has_more_parts_than_the_plan_cache_holds():
    # With this variable, the C library overwrites what is freed.
    subprocess.run([sys.executable, "-c", MANY_LOOPS], env=os.environ | {"MALLOC_PERTURB_": "165"}, check=True)


GATHERING = """sums (float[40,3] x, int64 turns) => (float[3] y, float[?,3] all) <float[3] zero = {0, 0, 0}> {
    y, all = Loop(turns, "", zero) <body = turn (int64 i, bool go, float[3] a) => (bool on, float[3] b, float[3] c) {
        on = Identity(go)  row = Gather(x, i)  b = Add(a, row)  c = Mul(b, a) }> }"""
X = np.arange(120, dtype=np.float32).reshape(40, 3)


def test_an_onnx_loop_indexes_by_its_turn():
    assert_agrees(parse(GATHERING), *({"x": X, "turns": np.array(turns)} for turns in (1, 2, 21, 40)))
    with pytest.raises(IndexError):
        session(GATHERING).run(None, {"x": X, "turns": np.array(41)})


def test_a_count_of_turns_follows_an_open_dimension():
    model = parse("""sums (float[n,3] x) => (float[3] y, float[n,3] all) <float[3] zero = {0, 0, 0}> {
        first = Constant<value_int = 0>()  sizes = Shape(x)  n = Gather(sizes, first)
        y, all = Loop(n, "", zero) <body = turn (int64 i, bool go, float[3] a) => (bool on, float[3] b, float[3] c) {
            on = Identity(go)  row = Gather(x, i)  b = Add(a, row)  c = Mul(b, a) }> }""")
    assert_agrees(model, *({"x": X[:rows]} for rows in (9, 16, 2, 1, 40, 7)))


def test_a_new_count_of_turns_compiles_nothing():
    repeat = session("""repeat (float[5] x, int64 turns) => (float[5] y) {
        y = Loop(turns, "", x) <body = turn (int64 i, bool go, float[5] a) => (bool on, float[5] b) {
            on = Identity(go)  b = Add(a, x) }> }""")

    def run(*counts):
        for turns in counts:
            assert (repeat.run(None, {"x": np.ones(5, np.float32), "turns": np.array(turns)})[0] == turns + 1).all()

    run(5000)
    assert counted("plans_built", lambda: run(2, 8, 77, 6001)) == 0


def test_an_onnx_layer_and_a_scan_take_any_length_and_batch():
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((2, 16, 3), np.float32), "r": random.standard_normal((2, 16, 4), np.float32)}
    model = parse(
        """layers (float[steps,batch,3] x) => (float[2,batch,4] last, float[steps,2,batch,4] all) {
        y, h = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r)
        last, all = Scan(h, y) <num_scan_inputs = 1, body = step (float[2,?,4] a, float[2,?,4] b) =>
            (float[2,?,4] c, float[2,?,4] d) { c = Max(a, b)  d = Mul(c, b) }> }""",
        **weights,
    )
    sizes = [(9, 2), (12, 3), (17, 5), (1, 2), (8, 1), (30, 4), (11, 7), (12, 3)]
    assert_agrees(model, *({"x": random.standard_normal((*size, 3), np.float32)} for size in sizes), atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "on = Identity(go)  b = Concat<axis = 0>(a, x)",
        "on = Less(i, two)  b = Add(a, x)",
        "on = Not(go)  b = Add(a, x)",
        "on = Identity(go)  n = Unsqueeze(i, axes)  part = Slice(x, axes, n)  s = ReduceSum(part)  b = Add(a, s)",
        """on = Identity(go)  b = Loop(i, "", a) <body = inner (int64 j, bool g, float[?] c) => (bool o, float[?] d) {
            o = Identity(g)  d = Add(c, x) }>""",
        """on = Identity(go)  b = Loop(two, "", a) <body = inner (int64 j, bool g, float[?] c) => (bool o, float[?] d) {
            o = Identity(g)  e = Gather(x, j)  f = Gather(a, i)  h = Add(e, f)  d = Sub(c, h) }>""",
    ],
    ids=["grows", "stops early", "stops at once", "reads its turn", "nested by its turn", "nested"],
)
def test_bodies_of_each_kind(body):
    model = parse(f"""any (float[6] x) => (float[?] y) <int64 five = {{5}}, int64 two = {{2}}, int64[1] axes = {{0}},
        bool yes = {{1}}> {{
        y = Loop(five, yes, x) <body = turn (int64 i, bool go, float[?] a) => (bool on, float[?] b) {{ {body} }}> }}""")
    assert_agrees(model, {"x": np.arange(6, dtype=np.float32)})


def test_each_turn_draws_its_own_random_numbers():
    draws = session("""draws (int64 turns) => (float[?,4] y) {
        y = Loop(turns, "") <body = turn (int64 i, bool go) => (bool on, float[4] r) {
            on = Identity(go)  r = RandomUniform<shape = [4]>() }> }""").run(None, {"turns": np.array(6)})[0]
    assert np.unique(draws).size == 24


OVERFLOWING = """
import torch, tenun.torch
layer = torch.nn.RNN(1, 1, nonlinearity="relu", bias=False).requires_grad_(False)
layer.weight_ih_l0.fill_(1), layer.weight_hh_l0.fill_(1)
x = torch.tensor([1] * 9 + [torch.inf, -torch.inf, 1]).view(12, 1, 1)
y = layer.to("tenun")(x.to("tenun"))[0]
try:
    y.cpu()
except RuntimeError as error:
    print(error)
print(y.cpu().flatten()[8:].tolist())
"""


def test_check_mode_traces_a_nan_in_a_body_to_the_layer():
    variables = os.environ | {"TENUN_CHECK": "1,nan"}
    output = subprocess.check_output([sys.executable, "-c", OVERFLOWING], env=variables, text=True)
    assert "found the first NaN in rnn" in output
    assert output.endswith("[9.0, inf, nan, nan]\n")
