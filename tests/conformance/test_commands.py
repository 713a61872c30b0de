"""`tenun bench` on each network and device, and `tenun run` on the loops of other packages."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

TENUN = [sys.executable, "-m", "tenun"]


@pytest.mark.parametrize(
    "arguments",
    [
        "mobilenet --device all",
        "resnet-50 --half",
        "vgg16",
        "lstm --train --peers",
        "transformer --train --half --profile",
        "keras mobilenet --peers",
        "keras mobilenet_v2 --train -b 2",
    ],
)
def test_bench_passes(arguments):
    run = subprocess.run([*TENUN, "bench", *arguments.split(), "-n", "1", "--json"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for row in json.loads(run.stdout)["results"]:
        assert (row["problem"], row["fallbacks"]) == (None, {})
        assert row["peer"] or row["correctness"] == "PASS"


@pytest.mark.parametrize("loop", ["trainer", "lightning"])
def test_a_packaged_loop_trains_under_run(loop):
    script = Path(__file__).parents[2] / "bench" / "run_speed.py"
    run = subprocess.run([*TENUN, "run", script, "--serve", loop, "cuda"], input="", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert re.search(r"tenun run: ran on .*, no fallbacks\.\n$", run.stderr)
    losses = [float(line.split()[1]) for line in run.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2


def test_a_keras_script_runs_on_the_device_that_it_chooses(tmp_path):
    script = "import os\nos.environ['TENUN_DEVICE'] = 'reference'\nimport keras\nprint(float(keras.ops.ones(3).sum()))"
    (tmp_path / "script.py").write_text(script)
    run = subprocess.run([*TENUN, "run", tmp_path / "script.py"], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("3.0\n", "tenun run: ran on reference, 0.0 s compiling, no fallbacks.\n")
