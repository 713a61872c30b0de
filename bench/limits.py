#!/usr/bin/env python3
"""Shows where each workload's step goes on the CPU, beside the time that its products would take at the cores' peak.

The products' arithmetic is what Tenun does, after Winograd's savings. The peak is measured anew for each workload.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from matmul import peak_runner
from speed import Job, torch_step
from workloads import WORKLOADS

from tenun import _core

SECONDS = 1.5


def profile(name: str, folder: Path) -> list[float]:
    """The median step's operations in products, and its seconds in products, in other kernels and outside them."""
    step, _ = torch_step(Job(name, folder, gpu=False, autocast=False), "tenun")
    for index in range(3):
        step(index)
    _core.take_profile()
    rows = []
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        start = time.perf_counter()
        step(len(rows))
        seconds = time.perf_counter() - start
        launches = _core.take_profile()
        products = [launch for launch in launches if launch.description.startswith("product")]
        in_products, in_kernels = (sum(launch.seconds for launch in some) for some in (products, launches))
        operations = sum(launch.operations for launch in products)
        rows.append([operations, in_products, in_kernels - in_products, seconds - in_kernels])
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    _core.start_profile()
    print(f"{'ms a step':16} {'products':>9} {'other':>9} {'outside':>9} {'at peak':>9} {'share':>6} {'GFLOP/s':>8}")
    with tempfile.TemporaryDirectory() as folder:
        measure_peak = peak_runner(Path(folder))
        for name in parser.parse_args().workloads:
            operations, *seconds = profile(name, Path(folder))
            time.sleep(0.25)  # lets the threads stop spinning
            peak = measure_peak()
            times = " ".join(f"{1e3 * each:9.2f}" for each in [*seconds, operations / peak])
            print(f"{name:16} {times} {operations / peak / sum(seconds):6.0%} {peak / 1e9:8.0f}", flush=True)


if __name__ == "__main__":
    main()
