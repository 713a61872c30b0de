"""`tenun run` on the loops of other packages."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

TENUN = [sys.executable, "-m", "tenun"]


@pytest.mark.parametrize("loop", ["trainer", "lightning"])
def test_a_packaged_loop_trains_under_run(loop):
    script = Path(__file__).parents[2] / "bench" / "run_speed.py"
    run = subprocess.run([*TENUN, "run", script, "--serve", loop, "cuda"], input="", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert re.search(r"tenun run: ran on .*, no fallbacks\.\n$", run.stderr)
    losses = [float(line.split()[1]) for line in run.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2
