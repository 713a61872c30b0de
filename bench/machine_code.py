"""Compiles emitted kernels with the GPU vendors' own compilers, which need no GPU, and reads the machine code."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).resolve().parents[1] / "build"
LARGE_MULTIPLY_ADDS = 10**8


class Syntax(NamedTuple):
    """Patterns of an assembly language. The first two capture a label's name, and the others count instructions."""

    label: str
    branch: str
    vector: str  # Arithmetic and accesses of all of a wave's threads.
    multiply_add: str
    matrix: str


AMD = Syntax(
    label=r"^(BB\d+):",
    branch=r"s_c?branch\w* (BB\d+)",
    vector=r"\b(?:v|ds|global|buffer|scratch)_\w+|\(invalid instruction\)",
    multiply_add=r"\bv_(?:dual_)?(?:fma|mad|mac)c?_f32",
    matrix=r"\bv_wmma",
)
INTEL = Syntax(
    label=r"^(\w+):",
    branch=r"\b(?:while|jmpi|goto\.b)\s[^/{]*\s(\w+)",
    vector=r"\((?:8|16|32)\|M\d+\)",
    multiply_add=r"\bmad \((?:8|16|32)\|M\d+\)\s+\S+:f\s",
    matrix=r"\bdpas",
)
NVIDIA = Syntax(
    label=r"^(\.L_x_\d+):",
    branch=r"BRA\S* .*`\((\.L_x_\d+)\)",
    vector=r"\*/\s+(?:@\S+ )?(?!U[A-Z]|BRA|BAR|NOP|BSSY|BSYNC)[A-Z]",
    multiply_add=r"\bFFMA\b",
    matrix=r"\bHMMA",
)


class Code(NamedTuple):
    assembly: str
    syntax: Syntax
    spills: bool

    def uses_matrix_units(self) -> bool:
        return re.search(self.syntax.matrix, self.assembly) is not None

    def multiply_add_share(self) -> float:
        """Of the vector instructions in the shortest loop that has the most multiply-adds, or else in all the code."""
        lines = self.assembly.splitlines()
        labels: dict[str, int] = {}
        loops = []
        for number, line in enumerate(lines):
            if label := re.match(self.syntax.label, line):
                labels[label[1]] = number
            elif (branch := re.search(self.syntax.branch, line)) and branch[1] in labels:
                loops.append("\n".join(lines[labels[branch[1]] : number]))
        counts = [
            (len(re.findall(self.syntax.multiply_add, loop)), len(re.findall(self.syntax.vector, loop)))
            for loop in [loop for loop in loops if re.search(self.syntax.multiply_add, loop)] or [self.assembly]
        ]
        multiply_adds, instructions = max(counts, key=lambda count: (count[0], -count[1]))
        return multiply_adds / instructions


def run(*command: str | Path, **variables: str) -> str:
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command[:4]))} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout + result.stderr


def emit(kind: str, graphs: list[Path], folder: Path, **variables: str) -> str:
    return run(BUILD / "release/emit_kernels", kind, folder, *graphs, **variables)


def large_matmuls(folder: Path, *dtypes: str) -> list[str]:
    rows = [line.split("\t") for line in (folder / "index.tsv").read_text().splitlines()]
    return [name for name, work, factor in rows if int(work) >= LARGE_MULTIPLY_ADDS and factor in dtypes]


def in_parallel(work: Callable[[Path], Code], kernels: Iterable[Path]) -> dict[str, Code]:
    files = list(kernels)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return {file.stem: code for file, code in zip(files, pool.map(work, files), strict=True)}


def for_amd(family: str, graphs: list[Path], folder: Path) -> dict[str, Code]:
    root = BUILD / "radv/usr" if (BUILD / "radv/usr").exists() else Path("/usr")
    log = emit(
        "driver",
        graphs,
        folder,
        VK_ICD_FILENAMES=str(next(root.glob("share/vulkan/icd.d/radeon_icd*.json"))),
        LD_LIBRARY_PATH=os.pathsep.join(map(str, root.glob("lib/*-linux-gnu"))),
        RADV_FORCE_FAMILY=family,
        RADV_DEBUG="cs,asm,shaderstats,nocache",
    )
    parts = re.split(r"^kernel (\w+)$", log, flags=re.MULTILINE)[1:]
    codes = {}
    for name, part in zip(parts[::2], parts[1::2], strict=True):
        assembly, statistics = part.split("*** SHADER STATS ***")
        codes[name] = Code(assembly, AMD, "Scratch size: 0\n" not in statistics)
    return codes


def for_intel(device: str, graphs: list[Path], folder: Path) -> dict[str, Code]:
    def compile_one(kernel: Path) -> Code:
        dump = kernel.with_suffix("")
        flags = "-cl-std=CL1.2 -w" + " -Dcl_intel_subgroup_matrix_multiply_accumulate" * (device == "dg2")
        options = ["-device", device, "-options", flags, "-out_dir", str(dump)]
        run("ocloc", "compile", "-file", kernel, *options, IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=str(dump))
        assembly = max(dump.glob("*.asm"), key=lambda file: file.stat().st_mtime_ns).read_text()
        shutil.rmtree(dump)
        return Code(assembly, INTEL, "//.spill size" in assembly)

    emit(device, graphs, folder)
    return in_parallel(compile_one, folder.glob("*.cl"))


def for_nvidia(architecture: str, graphs: list[Path], folder: Path) -> dict[str, Code]:
    def tool(name: str) -> str | Path:
        return shutil.which(name) or next(Path(sys.prefix).glob(f"lib/*/site-packages/nvidia/*/bin/{name}"))

    def compile_one(kernel: Path) -> Code:
        binary = kernel.with_suffix(".cubin")
        report = run(tool("ptxas"), "-v", "-arch", architecture, "-o", binary, kernel)
        assembly = run(tool("nvdisasm"), "-c", binary) if kernel.stem in judged else ""
        return Code(assembly, NVIDIA, " 0 bytes spill stores" not in report)

    emit(architecture, graphs, folder)
    judged = large_matmuls(folder, "f32", "f16")  # Disassembling takes longer than assembling.
    return in_parallel(compile_one, folder.glob("*.ptx"))


def unoptimised_metal(graphs: list[Path], folder: Path) -> list[str]:
    """The kernels in which MoltenVK's translator would leave calls of unoptimised functions."""
    emit("moltenvk", graphs, folder)
    translate = ["spirv-cross", "--msl", "--msl-version", "30000"]
    return [kernel.stem for kernel in folder.glob("*.spv") if "optnone" in run(*translate, kernel)]
