"""`tenun setup --report`. Made-up devices stand in for the drivers, but for one run on the CPU."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tenun import _core
from tenun._cli import _setup, _survey
from tenun._cli._anonymize import anonymize
from tenun._cli._setup_report import Verdict

REPORT = Path("tenun-report.md")
CPU = _survey.Device("cpu", 0, "Ryzen 7 w/ Radeon", 0, "LLVM 19.1.7", 2**34, False, ("f32",), ())
GPU = _survey.Device("vulkan", 0, "Arc A770", 0, "Mesa 25.0, built by wulan", 2**33, True, ("f32",), ("f16",))


@pytest.fixture(autouse=True)
def owner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USER", "wulan")
    monkeypatch.setattr(platform, "node", lambda: "loom-7.example.org")


@pytest.fixture
def verdicts(monkeypatch):
    found = _survey.Survey([CPU, GPU], {"cuda": "/home/wulan/lib/libcuda.so.1: file too short"})
    verdicts = {CPU: Verdict([], 2e11, 3e10), GPU: Verdict(["square root: no room in /srv/thesis/cache"])}
    monkeypatch.setattr(_setup, "survey", lambda drivers, time_limit: found)
    monkeypatch.setattr(_setup, "_try", lambda device, console, time_limit: verdicts[device])
    monkeypatch.setattr(_core, "settings_file", lambda: Path("settings.ini").absolute())
    return verdicts


def setup(*arguments):
    return CliRunner().invoke(_setup.setup, arguments)


def test_it_tells_what_passed_and_what_failed_and_names_nobody(verdicts):
    assert setup("--report").exit_code == 0
    report = REPORT.read_text(encoding="utf-8")
    assert re.search(r"## cpu\n\n +Ryzen 7 w/ Radeon [^#]*Passed: 200.0 GFLOP/s, 30.0 GB/s", report)
    assert re.search(r"## vulkan:0\n\n +Arc A770 [^#]*Failed:\n\n +square root: no room in <path>\n", report)
    assert "## No cuda device\n\n    <path>: file too short" in report
    assert not re.search("wulan|thesis|loom", report)


def test_it_saves_a_device_only_when_told_to(verdicts):
    assert setup("--report").exit_code == 0
    assert list(Path().iterdir()) == [REPORT]
    assert setup("--report", "--yes").exit_code == 0
    assert "driver = cpu" in Path("settings.ini").read_text()


def test_it_is_written_when_nothing_passes_and_settings_have_no_folder(verdicts, monkeypatch):
    monkeypatch.setattr(_core, "settings_file", lambda: None)
    verdicts[CPU] = Verdict(["crashed while starting"])
    assert setup("--report", "other.md").exit_code == 1
    assert Path("other.md").read_text().count("Failed:") == 2


def test_it_shows_how_far_an_unfinished_run_came(verdicts):
    del verdicts[GPU]
    assert isinstance(setup("--report").exception, KeyError)
    assert re.search(r"Passed: .*## vulkan:0[^#]*did not finish", REPORT.read_text(), re.DOTALL)


def test_it_says_why_the_named_device_is_absent(monkeypatch):
    monkeypatch.setattr(_survey, "survey", lambda drivers, time_limit: _survey.Survey([], {"cuda": "too old"}))
    assert setup("--report", "--device", "nonsense").exit_code == 2
    assert not REPORT.exists()
    assert setup("--report", "--device", "cuda").exit_code == 1
    assert "too old" in REPORT.read_text()


def test_it_refuses_a_file_before_any_test(verdicts):
    verdicts.clear()
    REPORT.write_text("my notes")
    assert "exists and is not a report" in setup("--report").output
    assert REPORT.read_text() == "my notes"
    assert "cannot write" in setup("--report", "absent/report.md").output


def test_the_cpu_is_reported_without_a_terminal(tmp_path):
    command = [sys.executable, "-m", "tenun", "setup", "--device", "cpu", "--report"]
    subprocess.run(command, env=os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}, stdin=subprocess.DEVNULL, check=True)
    assert re.search(r"## cpu\n.*Driver: LLVM.*Passed: [\d,.]+ GFLOP/s", REPORT.read_text(), re.DOTALL)
    assert list(Path().iterdir()) == [REPORT]


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("cannot open /home/ann/My Thesis/a.so: denied", "cannot open <path>: denied"),
        (r"no 'C:\Users\Ann O'Neil\AppData\x.dll' (126)", "no '<path>' (126)"),
        (r"no C:\Users\Ann O'Neil", "no <path>"),
        (r"on \\Server\Share, twice", "on <path>, twice"),
        ("in ~/Thesis\nand thesis/k.cl:3:1: error", "in <path>\nand <path>:3:1: error"),
        ("options -I/Users/Ann", "options <path>"),
        ("with HOME=/Users/Änne", "with <path>"),
        ("GPU-8f6c1d2e-0a1b-4c3d-9e8f-0123456789ab is lost", "GPU-<id> is lost"),
        ("device 8f6c1d2e0a1b4c3d9e8f0123456789ab", "device <id>"),
        ("board Serial Number: 1324021045678, S/N PX41", "board <id>, <id>"),
        ("at 10.0.0.12:8470, fe80::1c2:3ff:fe4:5, 00:1A:2B:3C:4D:5E", "at <id>:8470, <id>, <id>"),
        ("built by ann@example.org", "built by <id>"),
        ("Wulan on LOOM-7 has wulan_cache", "<name> on <name> has <name>_cache"),
    ],
)
def test_personal_data_is_taken_out(said, kept):
    assert anonymize(said) == kept


@pytest.mark.parametrize(
    "said",
    [
        "NVIDIA GeForce RTX 3080/PCIe/SSE2",
        "AMD Radeon RX 7700 / 7800 (RADV NAVI32), Mesa 25.1.0-devel (git-1a2b3c4d5e)",
        "Intel(R) OpenCL Graphics 31.0.101.4502",
        "square root: element 0 of sqrt f64[1001] is 0.12345678901234567, not 1.2345678901234567e-05",
        "sum: element 3 is 9223372036854775807, not 0",
    ],
)
def test_what_describes_a_device_or_a_fault_is_kept(said):
    assert anonymize(said) == said
