"""The commands and the choice of device, in processes of their own, over an OpenCL driver that is made to go wrong."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs an OpenCL loader that takes layers")

LAYER = Path(__file__).resolve().parents[2] / "build/release/tests/opencl/libfaulty_opencl.so"


class Machine:
    """Has no settings at first, and no driver but the CPU and PoCL."""

    def __init__(self, folder, pocl_cache):
        self.folder = folder
        self.settings = folder / "tenun" / "settings.ini"
        self.environment = {name: value for name, value in os.environ.items() if name != "TENUN_DEVICE"} | {
            "XDG_CONFIG_HOME": str(folder),
            "TENUN_CACHE_DIR": str(folder / "kernels"),
            "POCL_CACHE_DIR": str(pocl_cache),
            "POCL_WORK_GROUP_SPECIALIZATION": "0",  # Or PoCL would compile each kernel twice.
            "OCL_ICD_VENDORS": "pocl.icd",
            "OPENCL_LAYERS": str(LAYER),
            "VK_ICD_FILENAMES": str(folder / "none.json"),
            "CUDA_VISIBLE_DEVICES": "",
            "JAX_PLATFORMS": "none",
        }

    def python(self, *arguments, stdin=subprocess.DEVNULL, **variables):
        command = [sys.executable, *arguments]
        environment = self.environment | variables
        return subprocess.run(command, env=environment, stdin=stdin, capture_output=True, text=True, timeout=900)

    def tenun(self, arguments, **options):
        return self.python("-m", "tenun", *arguments.split(), **options)

    def without_opencl(self):
        self.environment["OCL_ICD_VENDORS"] = str(self.folder)

    def save(self, content):
        self.settings.parent.mkdir()
        self.settings.write_text(content, encoding="utf-8")


@pytest.fixture
def machine(tmp_path, tmp_path_factory):
    return Machine(tmp_path, tmp_path_factory.getbasetemp() / "pocl")


def test_the_command_imports_no_framework(machine):
    assert machine.python("-c", "import sys, tenun._cli; print('torch' in sys.modules)").stdout == "False\n"


def test_devices_lists_what_is_there_and_says_what_to_install(machine):
    listing = machine.tenun("devices")
    assert listing.returncode == 0
    assert re.search(r"^cpu .*\(CPU, .* GiB\).*\n +Driver: LLVM.*\n +Types: .*i64.* f64", listing.stdout, re.MULTILINE)
    assert re.search(r"^opencl:0 .*\(GPU, .*\n +Driver: Portable Computing Language", listing.stdout, re.MULTILINE)
    assert re.search(r"^No vulkan device: .*[Ii]nstall", listing.stdout, re.MULTILINE)
    machine.without_opencl()
    assert re.search(r"^No opencl device: .*intel-opencl-icd", machine.tenun("devices").stdout, re.MULTILINE)


def test_devices_gives_advice_about_tpus_only_when_asked(machine):
    machine.without_opencl()
    listing = machine.tenun("devices", JAX_PLATFORMS="")
    assert "TPU" not in listing.stdout + listing.stderr
    (machine.folder / "sitecustomize.py").write_text("import sys; sys.modules['jax'] = None")
    machine.environment["PYTHONPATH"] = str(machine.folder)
    assert "xla" not in machine.tenun("devices").stdout
    assert "on a TPU also" in machine.tenun("devices", TENUN_DEVICE="xla").stdout


def test_devices_outlives_a_driver_that_crashes(machine):
    listing = machine.tenun("devices", FAULT="crashes-when-listed")
    assert listing.returncode == 0
    assert "No opencl device: crashed while listing devices (Killed)" in listing.stdout


def test_setup_names_what_a_device_miscompiles_and_does_not_choose_it(machine):
    result = machine.tenun("setup --yes", FAULT="miscompiles")
    assert result.returncode == 0
    assert re.search(r"^opencl:0 .* failed:\n  square root: element \d+ of sqrt .*\n\n", result.stdout, re.MULTILINE)
    assert re.search(r"^cpu .* passed: [\d,.]+ GFLOP/s, [\d,.]+ GB/s", result.stdout, re.MULTILINE)
    assert re.search(r"matrix product in Tile:\n  function .* \+\(A\[i, k\] \* B\[k, j\]\)", result.stdout)
    assert "driver = cpu\n" in machine.settings.read_text()


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("crashes", "crashed while testing square root (Aborted)"),
        ("hangs", "gave no answer for 8 s while testing square root"),
        ("loses-work", "long loop: OpenCL could not finish its work: error -5"),
    ],
)
def test_setup_outlives_a_bad_driver_and_keeps_the_settings(machine, fault, report):
    machine.save("as it was")
    result = machine.tenun(f"setup --device opencl --time-limit {8 if fault == 'hangs' else 60}", FAULT=fault)
    assert result.returncode == 1
    assert report in result.stdout
    assert machine.settings.read_text() == "as it was"


def test_programs_use_the_saved_device_while_it_is_right(machine):
    assert machine.tenun("setup --device opencl:0").returncode == 0
    assert f"{machine.settings} chooses opencl:0" in machine.tenun("devices").stdout
    program = "from tenun import _core; _core.open_device(); _core.open_device(); print(_core.stats())"
    assert machine.python("-c", program, TENUN_DEVICE="cpu", FAULT="crashes-when-listed").returncode == 0
    quiet = machine.python("-c", program)
    assert (quiet.returncode, quiet.stderr) == (0, "")
    assert "'kernels_launched': 0" in quiet.stdout
    updated = machine.python("-c", program, FAULT="miscompiles", TENUN_CACHE_DIR=str(machine.folder / "other"))
    assert re.fullmatch(r"tenun: using the CPU\. opencl:0 .* self-test of square root.*\n", updated.stderr)
    crashed = machine.python("-c", program, FAULT="crashes", TENUN_CACHE_DIR=str(machine.folder / "third"))
    assert crashed.returncode == 0
    assert re.fullmatch(r"tenun: using the CPU\. .* crashed \(Aborted\) while testing square root.*\n", crashed.stderr)


def test_setup_asks_only_at_a_terminal(machine):
    machine.without_opencl()
    unasked = machine.tenun("setup")
    assert unasked.returncode == 1
    assert "give --yes or --device" in unasked.stderr
    assert not machine.settings.exists()
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as stdin:
        keys.write(b"opencl\n\n")
        asked = machine.tenun("setup", stdin=stdin)
    assert asked.stdout.count("Device to save") == 2
    assert "driver = cpu\n" in machine.settings.read_text()


@pytest.mark.parametrize(
    ("name", "reason"), [("tpu", "none of cpu"), ("opencl:7", "the last of its kind"), ("vulkan", "nstall")]
)
def test_setup_refuses_a_device_that_is_not_there(machine, name, reason):
    result = machine.tenun(f"setup --device {name}")
    assert result.returncode != 0
    assert reason in result.stderr


def test_newer_settings_are_named_and_can_be_overridden(machine):
    machine.save("format = 2\n")
    machine.without_opencl()
    program = ["-c", "from tenun import _core; _core.open_device()"]
    for result in (machine.python(*program), machine.tenun("devices")):
        assert result.returncode == 1
        assert f"{machine.settings} has format 2, from a newer Tenun" in result.stderr
    assert machine.python(*program, TENUN_DEVICE="cpu").returncode == 0


def test_settings_may_begin_with_a_byte_order_mark(machine):
    machine.save(
        "\ufeff# Written by `tenun setup`.\r\nformat = 1\r\ndriver = cpu\r\ndescription = any\r\nordinal = 0\r\n"
    )
    result = machine.python("-c", "from tenun import _core; _core.open_device(); print(_core.device_name())")
    assert (result.stdout, result.stderr) == ("cpu\n", "")


def test_without_settings_a_software_driver_is_passed_over_with_one_notice(machine):
    program = "from tenun import _core; _core.open_device(); _core.open_device()"
    notice = machine.python("-c", program, OPENCL_LAYERS="").stderr
    assert re.fullmatch(r"tenun: using the CPU, having found no GPU\. `tenun setup` .*\n", notice)


def test_a_script_survives_a_full_device_forked_workers_and_work_left_at_exit(machine):
    script = """
import torch, tenun.torch
try:
    torch.ones(1 << 20).to("tenun")
except torch.OutOfMemoryError as error:
    print(error)
total = torch.ones(4, device="tenun")
for batch in torch.utils.data.DataLoader(torch.ones(4, 4), batch_size=2, num_workers=1):
    total += batch.to("tenun").sum(0)
print(total.tolist())
unread = total.exp()
tenun._core.cut()
"""
    result = machine.python("-c", script, TENUN_DEVICE="opencl", FAULT="overcommits")
    assert result.returncode == 0, result.stderr
    assert "cannot allocate 4194304 bytes" in result.stdout
    assert "[5.0, 5.0, 5.0, 5.0]" in result.stdout
