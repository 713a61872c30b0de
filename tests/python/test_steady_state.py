"""What a loop costs once it runs, in processes of its own: nothing is compiled, and memory does not grow."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_loop(kind, steps, **settings):
    command = [sys.executable, Path(__file__).with_name("steady_loop.py"), kind, str(steps)]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"TENUN_FALLBACK": "error"} | settings))
    assert math.isfinite(report["total"])
    return report


def test_nothing_is_compiled_from_the_fourth_step_on_nor_in_a_second_process(tmp_path):
    first, second = (run_loop("read", 12, TENUN_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert 0 < first["compiled"][2] == first["compiled"][-1]
    assert second["compiled"][-1] == 0
    assert second["total"] == first["total"]


@pytest.mark.parametrize("kind", ["train", "gradients", "score"])
def test_memory_is_flat_though_no_value_is_read(kind):
    # Each step uploads 200 kB, so keeping them would take 120 MB over the steps that are compared.
    memory = run_loop(kind, 1000)["memory"]
    assert memory[-1] - memory[400] < 8 << 20


def test_the_dump_switch_writes_each_stage(tmp_path):
    run_loop("train", 3, TENUN_DUMP=str(tmp_path))
    stages = {path.name for path in (tmp_path / "plan0").iterdir()}
    assert {"0-record.txt", "passes.txt", "times.txt"} < stages
    assert any(stage.endswith("-simplify.txt") for stage in stages)
    assert {path.suffix for path in (tmp_path / "kernels").iterdir()} == {".txt", ".ll", ".o"}
