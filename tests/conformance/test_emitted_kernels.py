"""Every kernel of the benchmark's workloads is accepted by the tools of GPUs that need not be present.

TENUN_TEST_GRAPH_STORE names a folder in which the recorded graphs are kept from one run to the next.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from workload_graphs import ROOT, graphs
from workloads import WORKLOADS

EMIT_KERNELS = ROOT / "build/release/emit_kernels"
RECENT_VALIDATOR = ROOT / "build/mesa/bin/spirv-val"
# speed.py --gpu trains on batches 8 times as large.
CASES = [
    (name, dtype, scale)
    for name, workload in WORKLOADS.items()
    for dtype in ("float32", "bfloat16")
    for scale in ((1, 8) if workload.optimizer else (1,))
]


@pytest.fixture(scope="session", params=CASES, ids=lambda case: "{}-{}-x{}".format(*case))
def recorded(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    store = os.environ.get("TENUN_TEST_GRAPH_STORE") or tmp_path_factory.mktemp("graphs")
    return graphs(*request.param, Path(store))


def emit(kind: str, extension: str, recorded: list[Path], folder: Path) -> list[Path]:
    subprocess.run([EMIT_KERNELS, kind, folder, *recorded], check=True)
    kernels = sorted(folder.glob(f"*.{extension}"))
    assert any(kernel.name.startswith("contraction") for kernel in kernels)
    return kernels


@pytest.fixture(scope="session")
def ptxas() -> str:
    if found := shutil.which("ptxas"):
        return found
    if sys.platform != "linux":
        pytest.skip("NVIDIA makes no ptxas for this system")
    files = importlib.metadata.files("nvidia-cuda-nvcc") or []
    return next(str(file.locate()) for file in files if file.name == "ptxas")


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_ptx_assembles_and_contractions_do_not_spill(
    recorded: list[Path], architecture: str, ptxas: str, tmp_path: Path
) -> None:
    def fault(kernel: Path) -> str | None:
        command = [ptxas, "-v", "-arch", architecture, "-o", kernel.with_suffix(".cubin"), kernel]
        result = subprocess.run(command, capture_output=True, text=True)
        local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", result.stderr)
        spills = kernel.name.startswith("contraction") and set(local_bytes) != {"0"}
        return f"{kernel}:\n{result.stderr}" if result.returncode or spills else None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = list(filter(None, pool.map(fault, emit(architecture, "ptx", recorded, tmp_path))))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("gpu", ["vulkan", "moltenvk"])
def test_spirv_is_valid_and_becomes_metal(recorded: list[Path], gpu: str, tmp_path: Path) -> None:
    commands = [["spirv-val", "--target-env", "vulkan1.2"]]
    if gpu == "moltenvk":
        commands.append(["spirv-cross", "--msl", "--msl-version", "30000"])

    def fault(kernel: Path) -> str | None:
        results = [subprocess.run([*command, kernel], capture_output=True, text=True) for command in commands]
        if "optnone" in results[-1].stdout:
            return f"{kernel}: Metal would call an unoptimised function"
        return next((f"{kernel}:\n{result.stderr}" for result in results if result.returncode), None)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = list(filter(None, pool.map(fault, emit(gpu, "spv", recorded, tmp_path))))
    assert not faults, "\n".join(faults)


@pytest.mark.skipif(not RECENT_VALIDATOR.exists(), reason="`make recent-mesa` needs micromamba, on Linux")
def test_cooperative_matrices_are_valid(recorded: list[Path], tmp_path: Path) -> None:
    for kernel in emit("cooperative", "spv", recorded, tmp_path):
        subprocess.run([RECENT_VALIDATOR, "--target-env", "vulkan1.2", kernel], check=True)
