"""Attention and recurrent layers."""

from functools import partial
from math import inf

import pytest
import torch
import torch.nn.functional as F
from layer_checks import FLOATS, assert_agrees, assert_refused, randn
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence

attention = F.scaled_dot_product_attention


def operands(query=(2, 2, 3, 4), key=(2, 2, 5, 4), width=4, dtype=torch.float32):
    return randn(*query, dtype=dtype), randn(*key, 1, dtype=dtype)[..., 0], randn(*key[:-1], width, dtype=dtype)


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({}, {}),
        ({"is_causal": True}, {}),
        ({"is_causal": True, "scale": -0.3}, {"query": (2, 6, 4), "key": (2, 3, 4), "width": 2}),
        ({}, {"query": (3, 4), "key": (5, 4)}),
        ({}, {"query": (2, 1, 3, 4), "key": (3, 5, 4)}),
        ({"enable_gqa": True}, {"query": (2, 6, 3, 4)}),
        ({}, {"query": (2, 2, 0, 4)}),
        ({}, {"key": (2, 2, 0, 4)}),
    ],
)
def test_attention(options, shapes):
    assert_agrees(partial(attention, **options), *operands(**shapes))


@pytest.mark.parametrize("dtype", FLOATS)
def test_attention_in_each_floating_type(dtype):
    assert_agrees(attention, *operands(dtype=dtype))


def test_attention_masks_with_a_row_that_sees_nothing():
    allowed = randn(2, 1, 3, 5) > -0.3
    allowed[0, 0, 1] = False
    assert_agrees(attention, *operands(), allowed)
    assert_agrees(attention, *operands(), randn(3, 5).masked_fill(~allowed[0, 0], -inf))


@sdpa_kernel(SDPBackend.MATH)
def test_attention_twice_differentiated():
    assert_agrees(lambda x: attention(x, x, x, is_causal=True), randn(1, 2, 3, 4), order=2)


def test_attention_is_laid_out_like_its_query():
    heads = randn(2, 3, 2, 4).transpose(1, 2)
    for x in (heads, heads.contiguous()):
        assert attention(*[x.to("tenun")] * 3).stride() == attention(x, x, x).stride()


def test_attention_drops_weights():
    query, key, value = torch.zeros(200, 4), torch.zeros(5, 4), torch.eye(5)
    weights = attention(query.to("tenun"), key.to("tenun"), value.to("tenun"), dropout_p=0.5).cpu()
    kept = weights != 0
    assert 0.4 < kept.float().mean() < 0.6
    torch.testing.assert_close(weights, kept * 0.4)


def test_attention_refuses():
    query, key, value = operands()
    assert_refused(attention, query, key[..., :3], value, match="depth")
    assert_refused(attention, query, key.double(), value, match="dtype")
    assert_refused(attention, query, key, value, randn(4, 5), match="broadcast")
    assert_refused(attention, query, key, value, randn(3, 5).long(), match="mask")
    assert_refused(partial(attention, enable_gqa=True), randn(2, 3, 3, 4), key, value, match="heads")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 2, "batch_first": True},
        {"num_layers": 2, "bidirectional": True, "bias": False},
        {"num_layers": 2, "dropout": 1.0},
        {"proj_size": 2},
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_lstm(options):
    assert_agrees(nn.LSTM(3, 5, **options), randn(4, 2, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_lstm_from_a_given_state(dtype):
    state = randn(2, 2, 2, 5, dtype=dtype).unbind()
    assert_agrees(nn.LSTM(3, 5, bidirectional=True, dtype=dtype), randn(3, 2, 3, dtype=dtype), state)


def test_lstm_of_one_step_one_sample_and_no_sample():
    for shape in [(1, 2, 3), (4, 3), (2, 0, 3)]:
        assert_agrees(nn.LSTM(3, 5), randn(*shape))


def test_lstm_twice_differentiated():
    assert_agrees(nn.LSTM(2, 3, num_layers=2, dtype=torch.float64), randn(3, 2, 2, dtype=torch.float64), order=2)


def test_whole_layers_in_inference_mode():
    with torch.inference_mode():
        assert_agrees(nn.LSTM(3, 5), randn(4, 2, 3), order=0)
        assert_agrees(attention, *operands(), order=0)


@sdpa_kernel(SDPBackend.MATH)
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_attention_under_function_transforms():
    assert_agrees(torch.func.grad(lambda x: attention(x, x, x).sum()), randn(2, 3, 4), order=0)
    assert_agrees(lambda x: torch.func.jvp(lambda y: attention(y, y, y), (x,), (x,)), randn(2, 3, 4), order=0)


@pytest.mark.parametrize("bias", [True, False])
def test_cells_and_gru(bias):
    hidden, cell = randn(2, 2, 5).unbind()
    assert_agrees(nn.LSTMCell(3, 5, bias), randn(2, 3), (hidden, cell))
    assert_agrees(nn.GRUCell(3, 5, bias), randn(2, 3), hidden)
    assert_agrees(nn.GRU(3, 5, 2, bias, bidirectional=True), randn(3, 2, 3))


class Packed(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(3, 4, bidirectional=True)

    def forward(self, x):
        output, state = self.layer(pack_padded_sequence(x, [4, 2, 1]))
        return output.data, state


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    assert_agrees(Packed(kind), randn(4, 3, 3))
