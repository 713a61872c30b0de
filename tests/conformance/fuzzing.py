"""What the fuzzers share. Each is a script that takes a first seed and a time, or one seed to repeat and print."""

import collections
import faulthandler
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable

MEMORY_CAP = 3 << 30
PATIENCE_SECONDS = 30


def is_internal(error: Exception) -> bool:
    """The standard library's own exceptions are checks that Tenun lacks."""
    return any(word in str(error) for word in ("internal error", "vector", "std::bad_o", "basic_string", "map::"))


def main(mutant: Callable[[int], tuple], outcome: Callable[..., str], show: Callable[..., None] = print) -> None:
    first, seconds = int(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 0
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    counts, seed, deadline = collections.Counter(), first, time.monotonic() + seconds
    while seed == first or time.monotonic() < deadline:
        parts = mutant(seed)
        if not seconds:
            show(*parts)
        print(seed, flush=True)
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
        counts[outcome(*parts)] += 1
        seed += 1
    print(dict(counts))


def assert_survives(script: str) -> None:
    first, seconds = os.environ.get("TENUN_TEST_SEED", "0"), os.environ.get("TENUN_FUZZ_SECONDS", "600")
    child = subprocess.run([sys.executable, script, first, seconds], capture_output=True, text=True)
    last = child.stdout.splitlines()[-1:]
    print(last)
    assert child.returncode == 0, f"the mutant {last} failed:\n{child.stderr[-3000:]}"
    assert "'ran'" in last[0]
