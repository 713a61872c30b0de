"""Programs on which other back ends were reported wrong, where the checkout has them beside it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parents[3] / "shared/yardstick/test_field_reports.py"


@pytest.mark.skipif(not CASES.exists(), reason=f"{CASES} is absent")
@pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan", "xla"])
def test_field_reports(device):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", CASES]
    run = subprocess.run(
        command, env=os.environ | {"TENUN_DEVICE": device, "JAX_PLATFORMS": "cpu"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
