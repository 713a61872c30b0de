"""The folder of compiled kernels, as processes share it and as `tenun cache` shows it."""

import os
import signal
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


def test_a_full_folder_costs_one_warning_and_keeps_no_part_of_an_entry(start, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    *warnings, compiled = output(start("-c", full + COMPILE)).splitlines()
    assert int(compiled) > 0
    assert ["cannot keep compiled kernels" in line for line in warnings] == [True]
    assert list(tmp_path.iterdir()) == []


def test_an_entry_that_was_made_under_another_key_is_rebuilt(start, tmp_path):
    """The version and the processor are parts of the key."""
    compiled = int(output(start("-c", COMPILE)))
    entries = list(tmp_path.iterdir())
    contents = [entry.read_bytes() for entry in entries]
    for entry, content in zip(entries, contents[1:] + contents[:1], strict=True):
        entry.write_bytes(content)
    assert int(output(start("-c", COMPILE))) == compiled > 1


def test_a_process_that_is_killed_in_a_write_leaves_nothing_that_is_read(start, tmp_path):
    die = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); import numpy, tenun; "
    die += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    output(start("-B", "-c", die + COMPILE), status=-signal.SIGXFSZ)
    assert [file.suffix for file in tmp_path.iterdir()] == [".partial"]
    kernels = int(output(start("-c", COMPILE, TENUN_DISABLE="remember_sizes")))
    assert kernels == len(list(tmp_path.iterdir())) - 1
