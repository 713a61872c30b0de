"""Operators that run on PyTorch's CPU kernels, and the settings that are read on import."""

import os
import subprocess
import sys
import warnings

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample

import tenun

pytestmark = pytest.mark.filterwarnings("ignore:tenun runs")


def test_is_counted_each_time_and_announced_once():
    x = sample(3).long().to("tenun")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            torch.lcm(x, x)
    assert ["aten::lcm" in str(warning.message) for warning in caught] == [True]
    assert tenun.stats()["fallbacks"]["aten::lcm"] == 3


def test_can_be_forbidden(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    x, before = sample(3).long().to("tenun"), tenun.stats()["fallbacks"]
    with pytest.raises(RuntimeError, match=r"aten::lcm.*TENUN_FALLBACK=error"):
        torch.lcm(x, x + 1, out=x)
    assert x.cpu().equal(sample(3).long())
    assert tenun.stats()["fallbacks"] == before


CALLS = {
    "gradient": lambda x: torch.linalg.svdvals(x[:, :3]),
    "gradient_on_the_host": lambda x: torch.linalg.householder_product(x.t(), x[0, :3]),
    "write_into_a_view": lambda x: torch.linalg.svdvals(x.abs(), out=x.t()[1]),
    "resized_out": lambda x: torch.linalg.svdvals(x, out=x.new_empty(0)),
    "several_results": lambda x: torch.linalg.ldl_factor(x[:, :3]),
    "list_of_results": lambda x: torch._histogramdd_bin_edges(x[:, :0], bins=[]),
    "optional_tensor": lambda x: torch.batch_norm_update_stats(x, None, None, 0.3),
    "empty": lambda x: torch.linalg.svdvals(x[:0]),
    "cpu_scalar": lambda x: torch.gcd(x.long(), torch.tensor(6)),
    "device_argument": lambda x: torch.tril_indices(3, 3, device=x.device),
    "complex": lambda x: torch.linalg.svdvals(torch.complex(x, x).conj()),
}


@pytest.mark.parametrize("name", CALLS)
def test_gives_the_results_of_the_cpu(name):
    assert_matches_cpu(CALLS[name], sample(3, 4).requires_grad_(name.startswith("gradient")), falls_back=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_large_arguments_and_results_that_are_not_copied_stay_apart(dtype):
    def steps(x):
        twin = x.clone()
        factors, pivots = torch.linalg.lu_factor(x[1].mH)
        x.mul_(2)
        inverse = torch.linalg.inv(x)
        first = inverse.clone()
        inverse.add_(1)
        torch.linalg.inv(x.flip(0), out=x)
        return twin, first, inverse, torch.linalg.lu_solve(factors.mul_(3), pivots, twin[0])

    assert_matches_cpu(steps, sample(2, 390, 390, dtype=dtype), falls_back=True)


def test_writes_back_statistics_that_the_schema_does_not_declare():
    def update(x, mean, variance):
        return torch.batch_norm_update_stats(x, mean, variance, 0.3)

    assert_matches_cpu(update, sample(5, 3), torch.zeros(3), torch.ones(3), falls_back=True)


def test_refuses_what_the_cpu_refuses():
    assert_refused_like_cpu(torch.linalg.cholesky, -torch.eye(2))
    with pytest.raises(RuntimeError, match="same device"):
        torch.lcm(sample(3).long().to("tenun"), sample(3).long())


def run_python(code, **settings):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True)


def test_the_package_alone_does_not_import_pytorch():
    assert run_python("import sys, tenun; tenun.stats(); print('torch' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize("variable", ["TENUN_DEVICE", "TENUN_FALLBACK"])
def test_a_bad_setting_is_refused_on_import(variable):
    message = run_python("import tenun.torch", **{variable: "nonsense"}).stderr.splitlines()[-1]
    assert variable in message
    assert "'nonsense'" in message


@pytest.mark.parametrize(
    ("version", "reason"),
    [("2.9.1", "but this is PyTorch 2.9.1"), ("9.0.0", "9.0.0, once, but the C++ compiler 'absent' is missing")],
)
def test_a_pytorch_that_gets_no_bridge_is_told_why(version, reason):
    script = f"import os, torch; os.environ['CXX'] = 'absent'; torch.__version__ = '{version}'; import tenun.torch"
    assert reason in run_python(script).stderr


@pytest.mark.filterwarnings("ignore:tenun runs")
def test_a_kaiser_window_is_made_on_the_host():
    window = torch.kaiser_window(7, device="tenun")
    assert window.device.type == "tenun"
    torch.testing.assert_close(window.cpu(), torch.kaiser_window(7))
