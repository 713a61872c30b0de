"""Oclgrind, which simulates an OpenCL device, finds no race, bad access or wrong call of the API."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Oclgrind is installed on Linux only")

TESTS = Path(__file__).resolve().parents[2] / "build/release/tenun_tests"
# The `oclgrind` command preloads its library, which a loader that is opened at run time does not see. So it is made
# the only driver, with that command's options as variables.
OCLGRIND = {
    "TENUN_DEVICE": "opencl",
    "OCL_ICD_VENDORS": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
    "OCLGRIND_DATA_RACES": "1",
    "OCLGRIND_UNIFORM_WRITES": "1",
    "OCLGRIND_CHECK_API": "1",
    "OCLGRIND_MAX_ERRORS": "5",
    # It cannot run all that its own optimizer makes.
    "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",
}


def reports(command: list[str | Path], **variables: str) -> str:
    """What Oclgrind says of a command that succeeds."""
    result = subprocess.run(command, env=os.environ | OCLGRIND | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\[  PASSED  \] [1-9]|^scatter$", result.stdout, re.MULTILINE), "nothing ran"
    return re.sub(r"^tenun: .*\n", "", result.stderr, flags=re.MULTILINE)


def test_a_race_would_be_reported() -> None:
    assert "data race" in reports([TESTS, "--gtest_filter=OpenCl.ThreadsThatRace*"])


def test_a_sample_of_the_device_suite() -> None:
    tests = "Devices/RandomGraphsOn.*:Devices/Schedules.Transpose*:Devices/Schedules.Convolve*:OpenCl.AnUpload*"
    assert reports([TESTS, f"--gtest_filter={tests}"], TENUN_TEST_SEED="0", TENUN_TEST_GRAPHS="6") == ""


def as_intel_gpu(subgroup: int) -> dict[str, str]:
    return {"OPENCL_LAYERS": str(TESTS.parent / "tests/opencl/libintel_opencl.so"), "SUBGROUP": str(subgroup)}


@pytest.mark.parametrize("subgroup", [8, 16])
def test_a_sample_with_intels_subgroups_and_matrix_units(subgroup: int, tmp_path: Path) -> None:
    tests = "Devices/Schedules.MultiplyHalfMatrices*:Devices/Schedules.ReduceRowsAndColumnsInTeams*"
    assert reports([TESTS, f"--gtest_filter={tests}"], TENUN_DUMP=str(tmp_path), **as_intel_gpu(subgroup)) == ""
    sources = "".join(file.read_text() for file in tmp_path.rglob("*.cl"))
    assert set(re.findall(r"intel_sub_group_(\w+)", sources)) == {
        "shuffle_xor",
        "f16_f16_matrix_mad_k16",
        "bf16_bf16_matrix_mad_k16",
    }


def test_the_self_test() -> None:
    program = "from tenun import _core; assert not [f.problem for f in _core.self_test('opencl', print)]"
    assert reports([sys.executable, "-c", program]) == ""


def test_the_schedules_and_more_random_graphs() -> None:
    tests = "Devices/RandomGraphsOn.*:Devices/Schedules.*"
    assert reports([TESTS, f"--gtest_filter={tests}"], TENUN_TEST_SEED="6", TENUN_TEST_GRAPHS="60") == ""
