#!/usr/bin/env python3
"""Times a float32 matrix product on Tenun and on PyTorch, as shares of the cores' multiply-add peak.

The three take turns, so drift of the machine hits all alike; other work on the machine does not, so stop it first.
"""

import argparse
import os
import platform
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from speed import THREADS

import tenun.torch  # noqa: F401

TURN_SECONDS = 0.5

# Each call takes one turn, and returns its operations a second.
Runner = Callable[[], float]


def peak_runner(folder: Path) -> Runner:
    program = folder / "peak"
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-std=c++20", "-O2", native, "-ffp-contract=fast", "-pthread"]
    subprocess.run(
        [os.environ.get("CXX", "c++"), *flags, Path(__file__).with_name("peak.cpp"), "-o", program], check=True
    )
    return lambda: float(subprocess.check_output([program, str(THREADS)]))


def product_runner(device: str, size: int) -> Runner:
    synchronize = getattr(torch, device).synchronize
    # Two pairs of operands alternate, so that nothing derived from one, such as its packed form, serves again.
    pairs = [[torch.randn(size, size).to(device) for _ in range(2)] for _ in range(2)]
    a, b = pairs[0]
    exact = a.cpu().double() @ b.cpu().double()
    if not torch.dist((a @ b).cpu().double(), exact) < 1e-5 * exact.norm():
        raise SystemExit(f"the product on {device} is wrong")

    def turn() -> float:
        start, products = time.perf_counter(), 0
        while time.perf_counter() - start < TURN_SECONDS:
            for a, b in pairs:
                product = a @ b
                synchronize()
                del product  # Not sooner: Tenun does not compute what nothing holds.
                products += 1
        return 2 * size**3 * products / (time.perf_counter() - start)

    return turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as folder:
        runners = {
            "peak": peak_runner(Path(folder)),
            "tenun": product_runner("tenun", arguments.size),
            "torch": product_runner("cpu", arguments.size),
        }
        turns: dict[str, list[float]] = {name: [] for name in runners}
        for _ in range(arguments.rounds + 1):
            for name, runner in runners.items():
                time.sleep(0.25)  # lets the previous runner's threads stop spinning
                turns[name].append(runner())
    speeds = {name: statistics.median(values[1:]) for name, values in turns.items()}
    print(f"A {arguments.size}-cube float32 product on {THREADS} cores, the median of {arguments.rounds} turns:")
    for name, speed in speeds.items():
        print(f"{name:6} {speed / 1e9:8.1f} GFLOP/s {speed / speeds['peak']:7.1%} of the peak")


if __name__ == "__main__":
    main()
