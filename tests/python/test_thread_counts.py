"""How many threads the `cpu` device uses. It starts them when it first needs them, so a new process can count them."""

import os
import subprocess
import sys

import pytest

from tenun import _core

CORES, _ = _core.host_resources()
PRELUDE = """
import hashlib, os, threading, numpy as np, torch

def used():
    '''Prints the threads that a product takes in a forked child, which has only the one that forked, and its bits.'''
    if os.fork() == 0:
        x = torch.from_numpy(np.random.default_rng(0).random((300, 9000), "f")).to("tenun")
        product = (x @ x.T).cpu().numpy()
        names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
        print(1 + names.count("tenun\\n"), hashlib.sha256(product).hexdigest(), flush=True)
        os._exit(0)
    os.wait()
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux" or CORES < 2, reason="counts several threads in /proc")


def threads_used(script, **variables):
    unset = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | variables
    command = [sys.executable, "-c", PRELUDE + script]
    run = subprocess.run(
        command, env=environment | {"TENUN_DEVICE": "cpu"}, capture_output=True, text=True, timeout=900
    )
    assert run.returncode == 0, run.stderr
    counts, bits = zip(*map(str.split, run.stdout.splitlines()), strict=True)
    assert len(set(bits)) == 1
    return list(map(int, counts))


def test_a_count_may_change_in_mid_run_and_changes_no_bit():
    script = """
import tenun.torch
used()
for count in (1, 2, 1, os.cpu_count() + 1):
    torch.set_num_threads(count)
    used()
"""
    assert threads_used(script) == [CORES, 1, 2, 1, CORES]


def test_a_count_from_before_the_import_holds():
    assert threads_used("torch.set_num_threads(1); import tenun.torch; used()") == [1]


def test_the_variable_holds_until_a_count_is_set():
    script = "import tenun.torch; used(); torch.set_num_threads(2); used()"
    assert threads_used(script, OMP_NUM_THREADS="1,4") == [1, 2]


def test_neither_pytorchs_default_nor_a_loaders_count_limits_the_main_thread():
    script = """
import tenun.torch
assert torch.get_num_threads() == 1
list(torch.utils.data.DataLoader(range(4), num_workers=1, pin_memory=True))
used()
thread = threading.Thread(target=lambda: (torch.set_num_threads(1), used()))
thread.start()
thread.join()
used()
"""
    assert threads_used(script, MKL_NUM_THREADS="1") == [CORES, 1, CORES]
