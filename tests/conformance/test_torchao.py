"""torchao's weight-only forms run on Tenun's kernels, and their weights stay bytes."""

import copy
import subprocess
import sys

import pytest
import torch
from torchao import quantization

import tenun.torch  # noqa: F401

BLOCKS = quantization.PerGroup(32)
CONFIGS = {
    "int8": quantization.Int8WeightOnlyConfig(),
    "int8 by blocks": quantization.Int8WeightOnlyConfig(granularity=BLOCKS),
    "int4": quantization.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=BLOCKS),
}


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("rows", [1, 40])
@torch.no_grad()
def test_a_model_agrees_with_the_cpu(config, rows, monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    torch.manual_seed(0)
    plain, x = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))), torch.randn(rows, 1024)
    quantization.quantize_(plain, config)
    ours = copy.deepcopy(plain).to("tenun")
    for _ in range(2):
        torch.testing.assert_close(ours(x.to("tenun")).cpu(), plain(x))


def test_no_copy_in_floats_is_kept():
    program = """if True:
        import torch, tenun.torch
        from torchao import quantization
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(16))).requires_grad_(False)
        quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
        for rows in (1, 1, 40, 40):
            model.to("tenun")(torch.ones(rows, 1024).to("tenun")).cpu()
        assert tenun._core.peak_device_bytes() < 1.2 * 16 * 1024 * 1024, tenun._core.peak_device_bytes()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
