"""The build with MinGW under Wine, which reaches lavapipe and PoCL. It needs a display, for Vulkan."""

import json

import numpy as np
import onnx.parser
import pytest
from emulated import ROOT, SHARDS, pytest_arguments, run, shard_variables

BUILD = ROOT / "build/windows"
TESTS = BUILD / "tenun/tenun_tests.exe"
PYTHON = BUILD / "python/python.exe"
# No legacy code page has all of these letters.
FOREIGN = "Jürgen 模型"
# Wine's Vulkan is the host's, which does not see a variable that a Windows program sets.
UNREACHABLE = "VulkanDeathTest.AMachineWithoutDrivers*"
MODEL = """<ir_version: 8, opset_import: ["" : 17]>
g (float[batch,2048] x) => (float[batch,2048] y) { product = MatMul(x, w) y = Relu(product) }"""


def wine(*command, **options):
    # NumPy needs more of Microsoft's C runtime than Wine has, and Python brings it. After a crash, the debugger
    # would wait.
    overrides = "ucrtbase=n,b;winedbg.exe=d"
    variables = {"WINEPREFIX": BUILD / "wine", "WINEDEBUG": "-all", "WINEDLLOVERRIDES": overrides, "LC_ALL": "C.UTF-8"}
    return run("wine", *command, **variables, **options)


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def home(tmp_path):
    (tmp_path / FOREIGN).mkdir()
    return tmp_path / FOREIGN


@pytest.fixture
def apart(home):
    """The variables that keep a test's cache and settings to itself."""
    return dict.fromkeys(["XDG_CONFIG_HOME", "TENUN_CACHE_DIR"], windows_path(home))


@pytest.fixture(scope="session")
def scripts(tmp_path_factory):
    """Those of an environment in which pip has installed the wheel."""
    folder = tmp_path_factory.mktemp("environment") / FOREIGN
    (wheel,) = BUILD.glob("dist/*.whl")
    wine(PYTHON, "-m", "venv", "--system-site-packages", windows_path(folder))
    wine(folder / "Scripts/python.exe", "-m", "pip", "install", "--no-index", "--no-deps", "-I", windows_path(wheel))
    return folder / "Scripts"


@pytest.fixture
def tenun(scripts, home, apart):
    return lambda *arguments, **options: wine(scripts / "tenun.exe", *arguments, cwd=home, **apart | options)


@pytest.fixture
def model(home):
    """Its weight is large enough to be mapped, and in a file of its own."""
    proto = onnx.parser.parse_model(MODEL)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(2 * np.eye(2048, dtype=np.float32), "w"))
    onnx.save(proto, home / f"{FOREIGN}.onnx", save_as_external_data=True, location=f"{FOREIGN}.data")
    return f"{FOREIGN}.onnx"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_cpp_suite_passes(shard, apart):
    arguments = ["--gtest_brief=1", f"--gtest_filter=-{UNREACHABLE}"]
    assert "[  PASSED  ]" in wine(TESTS, *arguments, TENUN_DEVICE="cpu", **apart, **shard_variables(shard))


@pytest.mark.parametrize(("device", "tests"), [("vulkan", "*"), ("opencl", "RandomGraphsOn.*")])
def test_the_device_suite_passes_on_a_driver(device, tests, apart):
    """PoCL compiles too slowly for more."""
    arguments = ["--gtest_brief=1", f"--gtest_filter=Devices/{tests}"]
    assert "[  PASSED  ]" in wine(TESTS, *arguments, TENUN_DEVICE=device, TENUN_TEST_GRAPHS=20, **apart)


@pytest.mark.parametrize("file", ["test_tile.py", "test_tile_language.py", "test_onnx_published.py"])
def test_the_installed_wheel_passes(file, scripts, apart):
    assert " passed" in wine(scripts / "python.exe", *pytest_arguments(file), cwd=ROOT, **apart)


def test_devices_are_listed(tenun):
    output = tenun("devices")
    assert all(f"\n{name}" in f"\n{output}" for name in ("cpu", "vulkan:0", "opencl:0"))
    assert "No cuda device: nvcuda.dll" in output


def test_setup_saves_a_choice_that_programs_follow(tenun, home):
    assert "passed" in tenun("setup", "--device", "vulkan:0")
    assert "driver = vulkan" in (home / "tenun/settings.ini").read_text()
    (home / "script.py").write_text("import tenun\ntenun.tile('function (A) -> (B) { B = -A; }')([1.0])")
    assert "ran on vulkan:0" in tenun("run", "script.py")


def test_settings_and_kernels_go_to_the_folders_of_windows(scripts):
    code = "from tenun import _core; print(_core.settings_file(), _core.cache_folder(), sep='\\n')"
    unset = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TENUN_CACHE_DIR"], "")
    settings, cache = wine(scripts / "python.exe", "-c", code, **unset).splitlines()
    assert settings.endswith(r"\AppData\Roaming\tenun\settings.ini")
    assert cache.endswith(r"\AppData\Local\tenun")


def test_bench_times_a_model(tenun, model):
    output = tenun("bench", model, "--json", TENUN_DEVICE="cpu")
    (result,) = json.loads(output[output.index("{") :])["results"]
    assert result["problem"] is None
    assert result["largest_error"] == 0
    assert r"\u6a21\u578b.onnx" in tenun("bench", model, "-n1", TENUN_DEVICE="cpu")


def test_run_waits_for_the_script_and_gives_its_status(tenun, home, model):
    script = f"""
import os, sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
os.remove("{FOREIGN}.data")
print(session.run(None, {{"x": np.ones((3, 2048), np.float32)}})[0].sum(), ascii(sys.argv[2:]))
sys.exit(7)
"""
    (home / "a script.py").write_text(script, encoding="utf-8")
    output = tenun("run", "--device", "cpu", "a script.py", model, 'two "words"', "", "*.py", "~", status=7)
    assert output.startswith("""12288.0 ['two "words"', '', '*.py', '~']\ntenun run: ran on cpu""")


def test_run_says_once_that_nothing_ran(tenun):
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'])"
    assert tenun("run", "python", "-c", code) == "tenun run: nothing ran on Tenun in this process.\n"
