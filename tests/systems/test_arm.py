"""The whole library for Arm Linux under qemu-user, where its own LLVM compiles and links the kernels."""

import pytest
from emulated import ROOT, SHARDS, pytest_arguments, run, shard_variables

BUILD = ROOT / "build/arm"
TESTS = BUILD / "tenun/tenun_tests"
PYTHON = BUILD / "python/bin/python3"
# These need a GPU's driver, or start programs, which a process under qemu-user cannot.
UNREACHABLE = "*Vulkan*:*OpenCl*:Probe.*:Kernel.ThatLlvmCannotCompileIsAnError"


@pytest.fixture
def on_arm(tmp_path):
    def run_emulated(*command, processor="cortex-a76", **variables):
        variables = {"TENUN_DEVICE": "cpu", "TENUN_CACHE_DIR": tmp_path, "XDG_CONFIG_HOME": tmp_path} | variables
        return run("qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu", *command, cwd=ROOT, **variables)

    return run_emulated


@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_cpp_suite_passes(on_arm, shard):
    assert "[  PASSED  ]" in on_arm(
        TESTS, "--gtest_brief=1", f"--gtest_filter=-{UNREACHABLE}", **shard_variables(shard)
    )


def test_the_objects_of_apple_silicon_run(on_arm):
    assert "[  PASSED  ]" in on_arm(TESTS, "--gtest_filter=Devices/*", TENUN_DEVICE="mach-o", TENUN_TEST_GRAPHS=20)


@pytest.mark.parametrize(("processor", "has_dots"), [("cortex-a76", True), ("cortex-a53", False)])
def test_integer_products_take_sdot_where_there_is_one(on_arm, processor, has_dots, tmp_path):
    on_arm(PYTHON, "tests/systems/integer_product.py", processor=processor, TENUN_DUMP=tmp_path / "dump")
    assert any("neon.sdot" in file.read_text() for file in tmp_path.glob("dump/kernels/*.ll")) == has_dots


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("test_tile.py", ""),
        ("test_onnx_published.py", "conv or gemm or matmul or lstm or softmax or test_mod or quantize"),
    ],
)
def test_the_installed_wheel_passes(on_arm, file, words):
    assert " passed" in on_arm(PYTHON, *pytest_arguments(file), "-k", words)
