#!/usr/bin/env python3
"""Shows where each workload's step goes on the CPU, beside the machine's limits.

Products are held against the cores' multiply-add peak, with the arithmetic that is left after Winograd's savings. The
other kernels are held against memory's speed, which they can exceed on what stays in the cache. Both limits are the
better of two measurements, before and after the workload.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ.update(TENUN_DEVICE="cpu", TENUN_FALLBACK="error")

import torch
from matmul import peak_runner
from speed import Job, torch_step
from workloads import WORKLOADS

from tenun import _core

SECONDS = 1.5
HEADINGS = ["products", "GFLOP/s", "peak", "others", "GB/s", "memory", "outside", "at limits", "share"]


def memory_speed() -> float:
    """The bytes read and written in a second by an update of far more than a cache holds."""
    values = torch.ones(1 << 27)
    start = time.perf_counter()
    for _ in range(3):
        values.add_(1)
    return 3 * 2 * values.nbytes / (time.perf_counter() - start)


def profile(name: str, folder: Path) -> list[float]:
    """The median step: its products' seconds and operations, the other kernels' seconds and bytes, and its seconds."""
    step, _ = torch_step(Job(name, folder, gpu=False), "tenun")
    for index in range(3):
        step(index)
    _core.take_profile()
    rows: list[list[float]] = []
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        start = time.perf_counter()
        step(len(rows))
        row = [0.0, 0.0, 0.0, 0.0, time.perf_counter() - start]
        for launch in _core.take_profile():
            place, work = (0, launch.operations) if launch.description.startswith("matmul") else (2, launch.bytes)
            row[place] += launch.seconds
            row[place + 1] += work
        rows.append(row)
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    _core.start_profile()
    print(f"{'ms a step':16}", *(f"{heading:>9}" for heading in HEADINGS))
    with tempfile.TemporaryDirectory() as folder:
        peak_speed = peak_runner(Path(folder))

        def limits() -> tuple[float, float]:
            time.sleep(0.25)  # lets the threads stop spinning
            return peak_speed(), memory_speed()

        for name in parser.parse_args().workloads:
            before = limits()
            products, operations, others, moved, whole = profile(name, Path(folder))
            peak, memory = map(max, before, limits())
            least = operations / peak + min(moved / memory, others)
            figures = [1e3 * products, operations / products / 1e9, peak / 1e9]
            figures += [1e3 * others, moved / others / 1e9, memory / 1e9]
            figures += [1e3 * (whole - products - others), 1e3 * least]
            print(f"{name:16}", *(f"{figure:9.2f}" for figure in figures), f"{least / whole:9.0%}", flush=True)


if __name__ == "__main__":
    main()
