"""Whole layers on inputs whose sizes keep changing."""

import copy
import os
import subprocess
import sys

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


def test_odd_and_even_image_sizes_share_a_plan():
    torch.manual_seed(0)
    layers = [layer for _ in range(2) for layer in (torch.nn.Conv2d(4, 4, 3, padding=1), torch.nn.MaxPool2d(2))]
    model = torch.nn.Sequential(*layers)
    moved, plans = copy.deepcopy(model).to("tenun"), []
    for height, width in [(33, 40), (38, 35), (43, 41), (36, 42), (41, 37), (34, 39), (40, 36), (35, 34), (39, 43)]:
        x = torch.randn(2, 4, height, width)
        gradients = [
            torch.autograd.grad(each(x.to(device)).sum(), each[0].weight)[0].cpu()
            for each, device in [(model, "cpu"), (moved, "tenun")]
        ]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)
        plans.append(tenun.stats()["plans_built"])
    assert plans[-1] - plans[3] <= 1


def test_bags_of_any_total_length_share_their_kernels():
    torch.manual_seed(0)
    table, compiled = torch.randn(50, 8), []
    for total in (torch.randperm(60)[:14] + 140).tolist():
        arguments = torch.randint(50, (total,)), table, torch.tensor([0, 5, total // 2, total])
        bags = torch.nn.functional.embedding_bag(*(x.to("tenun") for x in arguments))
        torch.testing.assert_close(bags.cpu(), torch.nn.functional.embedding_bag(*arguments))
        compiled.append(tenun.stats()["kernels_compiled"])
    assert compiled[-1] == compiled[6]


@pytest.mark.parametrize("bits", [62, 55, 39])
def test_a_dimension_of_size_one_may_have_any_stride(bits):
    for length in [4, 6, 9, 5, 7]:
        x = torch.arange(length * 16.0).view(length, 16)
        row = (1, length), (2**bits + length**2, 1)
        assert torch.equal((x.to("tenun").as_strided(*row) + 1).cpu(), x.as_strided(*row) + 1)


OFFSET_THAT_WAS_ZERO = """
import threading, torch, tenun.torch
def run():
    for rows, before in [(4, 0), (6, 0), (2, 5)]:
        x = torch.ones(rows, 16, device="tenun")
        print(torch.nn.functional.pad(x, (before, 8 - before))[0].argmax().item())
threading.stack_size(512 << 10)  # That of a thread on macOS.
threading.Thread(target=run).start()
"""


def test_fitting_an_offset_that_was_zero_needs_little_stack():
    environment = os.environ | {"TENUN_DISABLE": "remember_sizes"}
    output = subprocess.check_output([sys.executable, "-c", OFFSET_THAT_WAS_ZERO], env=environment, text=True)
    assert output.split() == ["0", "0", "5"]
