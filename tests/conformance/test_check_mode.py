"""Check mode raises no false alarm on the ten workloads."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "bench"))
from workloads import WORKLOADS  # noqa: E402


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_false_alarm(tmp_path, name):
    command = [sys.executable, "-m", "tenun", "check", "--nan", ROOT / "tests/python/checked_workload.py", name]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stderr.endswith("runs compared, nothing found.\n"), run.stderr
    assert run.returncode == 0
