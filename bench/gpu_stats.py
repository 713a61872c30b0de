"""Judges the kernels of the ten networks by their machine code for six GPUs, none of which need be present.

Each kernel has the schedule that the cost model chooses for that GPU, and the workloads are recorded in float32 and
under float16 autocast. The exit status is 1 if a contraction spills registers, if multiply-adds are under 70% of the
vector instructions in the inner loop of a large float32 matmul, if a large float16 matmul leaves the chip's matrix
units unused, or if Metal would call an unoptimised function. The kernels stay in build/gpu-stats.
"""

import argparse
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import machine_code
from machine_code import BUILD, Code, large_matmuls
from workloads import WORKLOADS

sys.path.insert(0, str(BUILD.parent / "tests/conformance"))
from workload_graphs import graphs

MIN_SHARE = 0.7


class Gpu(NamedTuple):
    label: str
    compile: Callable[[str, list[Path], Path], dict[str, Code]]
    has_matrix_units: bool


GPUS = {
    "rembrandt": Gpu("Radeon 680M, Vulkan", machine_code.for_amd, False),
    "phoenix": Gpu("Radeon 780M, Vulkan", machine_code.for_amd, True),
    "tgllp": Gpu("Iris Xe, OpenCL", machine_code.for_intel, False),
    "dg2": Gpu("Arc A770, OpenCL", machine_code.for_intel, True),
    "sm_75": Gpu("T4, CUDA", machine_code.for_nvidia, True),
    "sm_90": Gpu("H100, CUDA", machine_code.for_nvidia, True),
}


def judge(name: str, recorded: list[Path], folder: Path) -> list[str]:
    """Prints the GPU's row of the table, and gives its faults."""
    gpu = GPUS[name]
    codes = gpu.compile(name, recorded, folder)
    spilling = [kernel for kernel, code in codes.items() if kernel.startswith("contraction") and code.spills]
    shares = {kernel: codes[kernel].multiply_add_share() for kernel in large_matmuls(folder, "f32")}
    sparse = [kernel for kernel, share in shares.items() if share < MIN_SHARE]
    halves = large_matmuls(folder, "f16") if gpu.has_matrix_units else []
    unmatched = [kernel for kernel in halves if not codes[kernel].uses_matrix_units()]
    cells = [
        gpu.label,
        len(codes),
        len(spilling),
        f"{len(shares) - len(sparse)} of {len(shares)}",
        f"{statistics.median(shares.values()):.0%}, {min(shares.values()):.0%}" if shares else "",
        f"{len(halves) - len(unmatched)} of {len(halves)}" if halves else "",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return [
        *(f"{folder / kernel}.txt spills" for kernel in spilling),
        *(f"{folder / kernel}.txt has {shares[kernel]:.0%} multiply-adds" for kernel in sparse),
        *(f"{folder / kernel}.txt uses no matrix unit" for kernel in unmatched),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--graphs", type=Path, help="a folder in which the recorded graphs are kept between runs")
    arguments = parser.parse_args()
    folder = BUILD / "gpu-stats"
    shutil.rmtree(folder, ignore_errors=True)
    store = arguments.graphs or folder / "graphs"
    cases = [(name, dtype) for name in arguments.workloads for dtype in ("float32", "float16")]
    recorded = [graph for name, dtype in cases for graph in graphs(name, dtype, 1, store)]

    print("| GPU | Kernels | Spilling | Float32 matmuls at 70% | Median, least | Float16 matmuls on matrix units |")
    print("|---|--:|--:|--:|--:|--:|")
    faults = [fault for name in arguments.gpus for fault in judge(name, recorded, folder / name)]
    slow = machine_code.unoptimised_metal(recorded, folder / "metal")
    print(f"\nKernels with unoptimised calls on Metal: {len(slow)}")
    faults += [f"{folder / 'metal' / kernel}.txt has unoptimised calls" for kernel in slow]
    (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
    if faults:
        print(f"{len(faults)} faults are listed in {folder / 'faults.txt'}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
