"""Keeps the tests, and the processes that they start, apart from the user's settings and choice of device."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tenun import _core

_settings = tempfile.TemporaryDirectory(prefix="tenun-settings-")
os.environ["XDG_CONFIG_HOME"] = os.environ["KERAS_HOME"] = _settings.name
os.environ.setdefault("TENUN_DEVICE", "cpu")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# A job in the background starts with Ctrl-C ignored, and would pass that on.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def keep_onnx_models_on_tenun(request, monkeypatch):
    """A model that went to ONNX Runtime would pass every comparison with it."""
    if request.path.name.startswith("test_onnx"):
        monkeypatch.setenv("TENUN_FALLBACK", "error")


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    """The variables that plant the fault which FAULT names, and keep its reproducer among the tests' files."""
    if sys.platform != "linux":
        pytest.skip("plants faults by preloading a library")
    library = tmp_path_factory.mktemp("faulty") / "faulty_backend.so"
    here, core = Path(__file__).parent, Path(_core.__file__).parent
    options = ["-std=c++20", "-shared", "-fPIC", f"-I{here.parents[1] / 'src'}", f"-L{core}", f"-Wl,-rpath,{core}"]
    subprocess.run(["c++", *options, here / "faulty_backend.cpp", "-ltenun", "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "TMPDIR": str(library.parent)}


def pytest_unconfigure() -> None:
    _settings.cleanup()
