"""What `make wheel` builds, and what pip builds from the repository, each in a new environment outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx.parser
import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
OFFLINE = ["unshare", "--net", "--map-root-user"]
RUNTIMES = re.compile(r"(libtenun|libstdc\+\+|libgcc_s|libm|libc|ld-linux.*)\.so")
WITHOUT_FRAMEWORK = """
import numpy as np, tenun, tenun.onnx
x = np.float32([[1, 2], [3, 4]])
print(tenun.onnx.InferenceSession("square.onnx").run(None, {"x": x})[0].tolist())
print(tenun.tile("function (A[M, N]) -> (B) { B[m : M] = +(A[m, n]); }")(x).tolist())
"""
GRADIENT = """
import torch, tenun.torch
x = torch.arange(3.0, device="tenun", requires_grad=True)
x.square().sum().backward()
print(x.grad.tolist())
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files, and leaves the network")


class Environment:
    def __init__(self, folder, *packages):
        self.folder, self.python = folder, folder / "venv/bin/python"
        subprocess.run([UV, "venv", "--python", sys.executable, folder / "venv"], check=True)
        self.install(*packages)

    def install(self, *packages):
        subprocess.run([UV, "pip", "install", "--python", self.python, *packages], check=True)

    def start(self, *arguments, **variables):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TENUN_DEVICE": "cpu"} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*OFFLINE, self.python, *arguments], cwd=self.folder, env=variables, **pipes)

    def run(self, *arguments, status=0, **variables):
        process = self.start(*arguments, **variables)
        output = process.communicate()[0]
        assert process.returncode == status, output
        return output

    def check_without_framework(self):
        text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }'
        onnx.save(onnx.parser.parse_model(text), self.folder / "square.onnx")
        assert self.run("-c", WITHOUT_FRAMEWORK) == "[[7.0, 10.0], [15.0, 22.0]]\n[3.0, 7.0]\n"
        assert sum(file.lstat().st_size for file in (self.folder / "venv").rglob("*")) < 200e6

    def check_demo(self):
        output = self.run(ROOT / "examples/train_vgg16.py", "--images=256", "--test-images=64", TENUN_FALLBACK="error")
        assert "Accuracy" in output
        return output


@pytest.fixture
def wheel():
    (file,) = (ROOT / "dist").glob("*.whl")
    return file


def test_it_is_small_and_whole(wheel, tmp_path):
    assert wheel.stat().st_size < 30e6
    zipfile.ZipFile(wheel).extractall(tmp_path)
    (licences,) = tmp_path.glob("*.dist-info/licenses")
    expected = {"LLVM", "glslang", "SPIRV-Tools", "fmt", "xxHash", "protozero", "zstd", "zlib", "nanobind"}
    assert expected <= {file.parent.name for file in licences.glob("*/*")}
    for library in tmp_path.glob("tenun/*.so"):
        needed = re.findall(r"NEEDED.*\[(.+)\]", subprocess.check_output(["readelf", "-d", library], text=True))
        of_torch = {"libtorch_cpu.so", "libc10.so"} if "torch" in library.name else set()
        assert {name for name in needed if not RUNTIMES.match(name)} == of_torch


def test_it_runs_alone_and_then_trains_with_the_prebuilt_bridge(wheel, tmp_path):
    environment = Environment(tmp_path, wheel)
    environment.check_without_framework()
    environment.install("torch")
    assert "bridge" not in environment.check_demo()


def test_the_bridge_to_the_oldest_pytorch_is_built_once(wheel, tmp_path):
    environment = Environment(tmp_path, wheel, "torch==2.11.*")
    assert "compiler 'absent' is missing" in environment.run("-c", GRADIENT, status=1, CXX="absent")
    outputs = [process.communicate()[0] for process in [environment.start("-c", GRADIENT) for _ in range(2)]]
    assert all(output.endswith("[0.0, 2.0, 4.0]\n") for output in outputs), outputs
    assert "".join(outputs).count("building the bridge") == 1
    assert environment.run("-c", GRADIENT, CXX="absent") == "[0.0, 2.0, 4.0]\n"
    environment.check_demo()


def test_a_release_passes_auditwheel_and_serves_an_earlier_pytorch_with_no_compiler(wheel, tmp_path):
    environment = Environment(tmp_path, "auditwheel", "patchelf", "pip", "wheel")
    add = [environment.python, ROOT / "scripts/add_bridges.py", wheel, "--to", tmp_path, "--torch", "2.15.0"]
    subprocess.run(add, check=True)
    path = f"{environment.python.parent}{os.pathsep}{os.environ['PATH']}"
    repair = "-m auditwheel repair --exclude libtorch_cpu.so --exclude libc10.so --wheel-dir repaired"
    environment.run(*repair.split(), wheel.name, PATH=path)
    (repaired,) = tmp_path.glob("repaired/*manylinux*.whl")
    assert repaired.stat().st_size < 30e6
    assert not [name for name in zipfile.ZipFile(repaired).namelist() if re.match(r"tenun\.libs/.", name)]
    environment.install(repaired, "torch==2.15.0")
    assert environment.run("-c", GRADIENT, CXX="absent") == "[0.0, 2.0, 4.0]\n"


def test_pip_builds_it_from_the_repository(tmp_path):
    environment = Environment(tmp_path, f"git+file://{ROOT}")
    environment.check_without_framework()
    environment.install("torch")
    environment.check_demo()


def test_a_missing_prerequisite_is_named_with_its_package(tmp_path):
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_glslang=ON", "-DLLVM_CONFIG=absent"]
    error = " ".join(subprocess.run(command, capture_output=True, text=True).stderr.split())
    assert "LLVM: apt install llvm-19-dev, or brew install llvm" in error
    assert "glslang: apt install glslang-dev" in error
