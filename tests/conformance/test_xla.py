"""The device suite and the commands on `xla`. TENUN_TEST_GRAPHS is the number of random graphs."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

TESTS = Path(os.environ.get("TENUN_TESTS", Path(__file__).resolve().parents[2] / "build/release/tenun_tests"))
FILTERS = {
    "graphs": ("xla,xla/no-f64", "Devices/RandomGraphsOn.*"),
    "suite": ("xla", "Devices/*/xla-Devices/RandomGraphsOn.*"),
}


def run(command, **variables):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | variables
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("tests", FILTERS)
def test_the_device_suite(tests):
    """The C++ tests load this interpreter's library, and find its packages."""
    devices, pattern = FILTERS[tests]
    output = run(
        [TESTS, f"--gtest_filter={pattern}"],
        TENUN_DEVICE=devices,
        TENUN_TEST_PYTHON=str(Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))),
        PYTHONEXECUTABLE=sys.executable,
    )
    assert "[       OK ]" in output


def test_setup_saves_it_and_programs_then_take_it(tmp_path):
    user = {"XDG_CONFIG_HOME": str(tmp_path), "TENUN_DEVICE": ""}
    assert "xla:0 (XLA on the CPU) passed" in run([sys.executable, "-m", "tenun", "setup", "--device", "xla"], **user)
    assert re.search(r"^xla:0 .*\n +Driver: jaxlib", run([sys.executable, "-m", "tenun", "devices"], **user), re.M)
    program = "from tenun import _core; _core.open_device(); print(_core.device_name())"
    assert run([sys.executable, "-c", program], **user) == "xla:0\n"
