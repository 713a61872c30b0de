"""The Khronos validation layer, with its checks of synchronization, finds nothing in the Vulkan driver's tests.

TENUN_TEST_GRAPHS is the number of random graphs.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[2] / "build/release/tenun_tests"
LAYER = "VK_LAYER_KHRONOS_validation"
SYNCHRONIZATION = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION"
ACROSS_SUBMISSIONS = "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT"
FILTERS = {
    # The layer takes minutes over thousands of copies in one submission.
    "driver": "Vulkan.*:VulkanFaults.*-Vulkan.KeepsThousandsOfBuffersApart",
    "graphs": "Devices/RandomGraphsOn.*",
    "suite": "Devices/*-Devices/RandomGraphsOn.*",
}


@pytest.mark.parametrize("tests", FILTERS)
def test_the_validation_layer_reports_nothing(tests: str, tmp_path: Path) -> None:
    settings = tmp_path / "vk_layer_settings.txt"
    settings.write_text(
        "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
        "khronos_validation.report_flags = error,warn,perf,info\n"
        f"khronos_validation.enables = {SYNCHRONIZATION}_EXT,{ACROSS_SUBMISSIONS}\n"
    )
    variables = {"TENUN_DEVICE": "vulkan", "VK_INSTANCE_LAYERS": LAYER, "VK_LAYER_SETTINGS_PATH": str(settings)}
    command = [str(TESTS), f"--gtest_filter={FILTERS[tests]}"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert "[       OK ]" in output
    assert re.search(f"Current (Validation )?Enable.*{SYNCHRONIZATION}", output, re.DOTALL), "the layer did not run"
    assert not re.search("Validation (Error|Warning|Performance)", output), output
