#!/usr/bin/env python3
"""Lists the slowest kinds of kernel in each workload's step, on the device that TENUN_DEVICE names.

A time is the median over the steps of one second. It includes the wait for each kernel, and so a launch's latency.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from pathlib import Path

os.environ["TENUN_FALLBACK"] = "error"

from speed import Job, torch_step
from workloads import WORKLOADS

from tenun import _core

WARM_STEPS = 3


def show(job: Job, most: int) -> None:
    step, _ = torch_step(job, "tenun")
    for index in range(WARM_STEPS):
        step(index)
    _core.take_profile()
    steps: list[dict[str, list[_core.Launch]]] = []
    end = time.perf_counter() + 1
    while not steps or time.perf_counter() < end:
        step(len(steps))
        steps.append(defaultdict(list))
        for launch in _core.take_profile():
            steps[-1][launch.description].append(launch)
    last = steps[-1]
    seconds = {kind: statistics.median(sum(launch.seconds for launch in each[kind]) for each in steps) for kind in last}
    print(f"\n{job.name}: {1e3 * sum(seconds.values()):.3f} ms in {sum(map(len, last.values()))} launches")
    print(f"{'ms':>9} {'launches':>8} {'GFLOP/s':>8} {'GB/s':>6}")
    for kind in sorted(seconds, key=seconds.__getitem__, reverse=True)[:most]:
        operations = sum(launch.operations for launch in last[kind]) / seconds[kind] / 1e9
        moved = sum(launch.bytes for launch in last[kind]) / seconds[kind] / 1e9
        print(f"{1e3 * seconds[kind]:9.3f} {len(last[kind]):8} {operations:8.0f} {moved:6.0f}  {kind}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--gpu", action="store_true", help="with the batches of `speed.py --gpu`")
    parser.add_argument("--half", choices=["bfloat16", "float16"], help="under autocast to this type")
    parser.add_argument("--most", type=int, default=15, help="the kinds to list")
    arguments = parser.parse_args()
    _core.start_profile()
    for name in arguments.workloads:
        show(Job(name, Path(), arguments.gpu, arguments.half), arguments.most)


if __name__ == "__main__":
    main()
