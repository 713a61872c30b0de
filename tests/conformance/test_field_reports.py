"""Programs on which other back ends were reported wrong, on each device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("field_reports.py")


@pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan", "xla"])
def test_field_reports(device):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", CASES]
    run = subprocess.run(
        command, env=os.environ | {"TENUN_DEVICE": device, "JAX_PLATFORMS": "cpu"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
