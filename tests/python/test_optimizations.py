"""TENUN_DISABLE switches optimisations off. tests/cpp/optimizations_test.cpp takes each in turn."""

import os
import subprocess
import sys
from pathlib import Path

ATTENTION = """
import torch, tenun.torch
from torch.nn.functional import scaled_dot_product_attention

results = []
for device in ["cpu", "tenun"]:
    x = torch.linspace(-9, 9, 2 * 150 * 16).sin().reshape(1, 2, 150, 16).to(device).requires_grad_()
    y = scaled_dot_product_attention(x, x, x, is_causal=True)
    results.append([y.detach().cpu(), torch.autograd.grad(y.square().sum(), x)[0].cpu()])
torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
"""


def run_without(names: str, dump: Path) -> subprocess.CompletedProcess[str]:
    variables = os.environ | {"TENUN_DEVICE": "cpu", "TENUN_DISABLE": names, "TENUN_DUMP": str(dump)}
    return subprocess.run([sys.executable, "-c", ATTENTION], env=variables, capture_output=True, text=True, check=False)


def test_the_named_passes_are_left_out_and_results_stay_right(tmp_path):
    result = run_without("fuse_attention,hoist_small", tmp_path)
    assert result.returncode == 0, result.stderr
    passes = (tmp_path / "plan0/passes.txt").read_text()
    assert "prepare_weights" in passes
    assert "fuse_attention" not in passes
    assert "hoist_small" not in passes


def test_an_unknown_name_is_refused(tmp_path):
    assert "TENUN_DISABLE names 'fusion', which is no optimisation" in run_without("fuse,fusion", tmp_path).stderr
