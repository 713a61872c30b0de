"""The folder of compiled kernels, as processes share it and as `tenun cache` shows it."""

import os
import subprocess
import sys

import pytest

COMPILE = """
import numpy as np, tenun
for size in range(2, 12):
    double = tenun.tile(f"function (A) -> (B) {{ B = A * {size}; }}")
    assert (double(np.ones(size, np.float32)) == size).all()
print(tenun.stats()["kernels_compiled"])
"""


@pytest.fixture
def start(tmp_path):
    def start(*arguments, **variables):
        environment = os.environ | {"TENUN_CACHE_DIR": str(tmp_path), "TENUN_DEVICE": "cpu"} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **pipes)

    return start


def output(process, status=0):
    text = process.communicate()[0]
    assert process.returncode == status, text
    return text


def test_processes_share_it_and_the_command_clears_what_a_killed_one_left(start, tmp_path):
    (tmp_path / f"{'a' * 32}.01234567.partial").write_text("half an ent")
    (tmp_path / "notes.txt").write_text("not an entry")
    compiled = [int(output(process)) for process in [start("-c", COMPILE) for _ in range(3)]]
    assert sum(compiled) > 0
    assert int(output(start("-c", COMPILE))) == 0

    entries = len(list(tmp_path.iterdir())) - 1
    assert output(start("-m", "tenun", "cache")).startswith(f"{tmp_path}: {entries} entries")
    assert "0 entries, 0.0 of at most 7 MB" in output(start("-m", "tenun", "cache", "--clear", TENUN_CACHE_MB="7"))
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_cap_that_is_no_number_is_named(start):
    assert "TENUN_CACHE_MB is '1GB'" in output(start("-m", "tenun", "cache", TENUN_CACHE_MB="1GB"), status=1)
