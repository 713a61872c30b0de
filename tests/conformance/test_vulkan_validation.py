"""The Khronos validation layer, with its checks of synchronization, finds nothing in the Vulkan driver's tests.

TENUN_TEST_GRAPHS is the number of random graphs. `make recent-mesa` installs a driver with cooperative matrices, and a
layer that knows them.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"
TESTS = BUILD / "release/tenun_tests"
RECENT_MESA = BUILD / "mesa"
LAYER = "VK_LAYER_KHRONOS_validation"
SYNCHRONIZATION = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION"
ACROSS_SUBMISSIONS = "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT"
FILTERS = {
    # The layer takes minutes over thousands of copies in one submission.
    "driver": "Vulkan.*:VulkanFaults.*-Vulkan.KeepsThousandsOfBuffersApart",
    "graphs": "Devices/RandomGraphsOn.*",
    "suite": "Devices/*-Devices/RandomGraphsOn.*",
}


def validate(tests: str, checks: str, folder: Path, **driver: str) -> None:
    settings = folder / "vk_layer_settings.txt"
    settings.write_text(
        "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
        "khronos_validation.report_flags = error,warn,perf,info\n"
        f"khronos_validation.{checks}\n"
    )
    variables = {"TENUN_DEVICE": "vulkan", "VK_INSTANCE_LAYERS": LAYER, "VK_LAYER_SETTINGS_PATH": str(settings)}
    command = [str(TESTS), f"--gtest_filter={tests}"]
    result = subprocess.run(command, env=os.environ | variables | driver, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert "[       OK ]" in output
    assert re.search(f"Current (Validation )?Enable.*{SYNCHRONIZATION}", output, re.DOTALL), "the layer did not run"
    assert not re.search("Validation (Error|Warning|Performance)", output), output


@pytest.mark.parametrize("tests", FILTERS)
def test_the_validation_layer_reports_nothing(tests: str, tmp_path: Path) -> None:
    validate(FILTERS[tests], f"enables = {SYNCHRONIZATION}_EXT,{ACROSS_SUBMISSIONS}", tmp_path)


@pytest.mark.skipif(not RECENT_MESA.exists(), reason="`make recent-mesa` needs micromamba, on Linux")
def test_cooperative_matrices_are_used_and_valid(tmp_path: Path) -> None:
    validate(
        "Devices/*",
        "validate_sync = true",
        tmp_path,
        VK_ICD_FILENAMES=str(next(RECENT_MESA.glob("share/vulkan/icd.d/lvp_icd.*.json"))),
        VK_LAYER_PATH=str(RECENT_MESA / "share/vulkan/explicit_layer.d"),
        LD_LIBRARY_PATH=str(RECENT_MESA / "lib"),
        TENUN_DUMP=str(tmp_path),
    )
    assert any("multiply_A_f16" in shader.read_text() for shader in tmp_path.glob("kernels/*.comp"))
