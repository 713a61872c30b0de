"""`import tenun.torch` changes nothing for code that does not use the device."""

import importlib
import json
import os
import subprocess
import sys

import cpu_program
import pytest
import torch
from torch import nn

from tenun.torch import _on_import, _patches

BACKWARD_ON_CUDA = """
import torch, tenun.torch
with torch._subclasses.FakeTensorMode():
    (torch.ones(2, device="cuda", requires_grad=True) * 2).sum().backward()
"""


def python(*arguments):
    variables = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=900)


def seen_after(*imports):
    run = python(cpu_program.__file__, *imports)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.fixture(scope="module")
def without_and_with():
    return seen_after(), seen_after("tenun.torch")


@pytest.mark.parametrize("case", [case.__name__ for case in cpu_program.CASES])
def test_a_program_on_the_cpu_sees_the_same(without_and_with, case):
    without, with_tenun = without_and_with
    assert with_tenun[case] == without[case]


def test_a_backward_pass_on_another_accelerator_names_the_cause():
    error = python("-c", BACKWARD_ON_CUDA).stderr.splitlines()[-1]
    assert error.startswith("RuntimeError: PyTorch cannot run a backward pass on cuda, mps or xpu once tenun.torch is")


@pytest.mark.parametrize("device", ["cpu", "tenun"])
def test_an_open_safetensors_file_is_an_instance_of_its_class(device, tmp_path):
    files = pytest.importorskip("safetensors.torch")
    files.save_file({"weight": torch.ones(2)}, tmp_path / "weights")
    with files.safe_open(tmp_path / "weights", framework="pt", device=device) as file:
        assert isinstance(file, files.safe_open)
        assert file.get_tensor("weight").device.type == device
    assert not isinstance(tmp_path, files.safe_open)


def test_data_parallel_calls_a_module_that_is_on_the_device():
    layer, x = nn.Linear(2, 2).to("tenun"), torch.ones(1, 2, device="tenun")
    assert torch.equal(nn.DataParallel(layer)(x), layer(x))


@pytest.mark.parametrize("patch", [p for p in _patches.PATCHES if p.module.startswith("torch")], ids=lambda p: p.name)
def test_pytorch_has_what_is_patched(patch):
    if patch.name.startswith("LinearCrossEntropy") and not hasattr(nn, "LinearCrossEntropyLoss"):
        pytest.skip("this PyTorch has no chunked loss")
    if patch.module.endswith("fake_tensor") and torch.__version__ < "2.12":
        pytest.skip("this PyTorch's fake tensors do not ask for an added device")
    owner = importlib.import_module(patch.module)
    for name in patch.name.split("."):
        assert hasattr(owner, name)
        owner = getattr(owner, name)


def test_a_module_is_patched_when_it_is_imported_and_keeps_its_loader(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("value = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    _on_import.call("imported_late", lambda module: seen.append(module.value))
    assert importlib.util.find_spec("imported_late").loader.get_source("imported_late") == "value = 1\n"
    assert seen == []
    module = importlib.import_module("imported_late")
    assert seen == [1]
    assert type(module.__loader__) is type(module.__spec__.loader) is importlib.machinery.SourceFileLoader
    _on_import.call("imported_late", lambda module: seen.append(module.value + 1))
    assert seen == [1, 2]
