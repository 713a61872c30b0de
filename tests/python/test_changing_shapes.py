"""Whole layers on inputs whose sizes keep changing."""

import copy

import pytest
import torch

import tenun.torch


@pytest.mark.parametrize("kind", ["lstm", "transformer"])
def test_kernels_settle_while_batch_and_length_keep_changing(kind):
    torch.manual_seed(0)
    layer = torch.nn.LSTM(12, 8) if kind == "lstm" else torch.nn.TransformerEncoderLayer(12, 2, 20, 0.0)
    moved, compiled = copy.deepcopy(layer).to("tenun"), []
    for length in (torch.randperm(40)[:24] + 17).tolist():
        x = torch.randn(length, 3 + length % 4, 12)
        with torch.no_grad():
            torch.testing.assert_close(moved(x.to("tenun")), layer(x), check_device=False, rtol=1e-4, atol=1e-4)
        compiled.append(tenun.stats()["kernels_compiled"])
    assert compiled[-1] == compiled[11]
