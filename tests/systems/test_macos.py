"""The wheels for macOS, as far as they can be linked with no LLVM for that system."""

import re
import zipfile

import pytest
from emulated import ROOT, run


@pytest.fixture(params=[("arm", "arm64"), ("intel", "x86-64")], ids=lambda names: names[0])
def package(request, tmp_path):
    system, processor = request.param
    (wheel,) = ROOT.glob(f"build/macos-{system}/dist/*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    for file in ["libtenun.dylib", "_core.so", "tenun-probe"]:
        assert f"mach-o {processor}" in run("llvm-objdump-19", "--file-headers", tmp_path / "tenun" / file).lower()
    return tmp_path / "tenun"


def left_open(file):
    return re.findall(r"external (.+) \(dynamically looked up\)", run("llvm-nm-19", "-m", "--demangle", file))


def test_the_core_lacks_only_llvm(package):
    symbols = left_open(package / "libtenun.dylib")
    assert symbols
    assert [symbol for symbol in symbols if not re.search(r"^([a-z ]+ )?llvm::|^_LLVM", symbol)] == []


def test_the_module_lacks_only_python(package):
    assert [symbol for symbol in left_open(package / "_core.so") if not re.match("__?Py", symbol)] == []
    assert left_open(package / "tenun-probe") == []
