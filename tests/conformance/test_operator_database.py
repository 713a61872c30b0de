"""All of PyTorch's operator database against the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("operator_database.py")

RUNS = [
    "cpu --native 0.8",
    "cpu --strided",
    *(f"cpu --dtype {dtype}" for dtype in ["float64", "float16", "bfloat16", "int64", "bool"]),
    "opencl --samples 3 --native 0.75",
    "vulkan --samples 3 --native 0.75",
    "xla --samples 3 --native 0.75",
]


@pytest.mark.parametrize("run", RUNS)
def test_none_is_wrong_and_enough_are_native(run):
    device, *options = run.split()
    result = subprocess.run([sys.executable, PROGRAM, *options], env=os.environ | {"TENUN_DEVICE": device})
    assert result.returncode == 0
