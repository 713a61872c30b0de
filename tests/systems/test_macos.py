"""The wheels for macOS, as far as they can be linked with no LLVM for that system."""

import fnmatch
import re
import zipfile

import pytest
from emulated import ROOT, run


@pytest.fixture(params=[("arm", "arm64"), ("intel", "x86_64")], ids=lambda names: names[0])
def package(request, tmp_path):
    system, processor = request.param
    (wheel,) = ROOT.glob(f"build/macos-{system}/dist/*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    for file in ["libtenun.dylib", "_core.so", "tenun-probe"]:
        assert run("llvm-lipo-19", "-archs", tmp_path / "tenun" / file).split() == [processor]
    return tmp_path / "tenun"


def left_open(file):
    symbols = re.findall(r"\(undefined\).*? external (.+)", run("llvm-nm-19", "-m", file))
    return [symbol for symbol in symbols if "(from lib" not in symbol]


def test_the_core_lacks_only_llvm(package):
    symbols = left_open(package / "libtenun.dylib")
    assert symbols
    assert [symbol for symbol in symbols if not re.match("__Z[A-Z]*4llvm|_LLVM", symbol)] == []


def test_the_module_lacks_only_python(package):
    symbols = left_open(package / "_core.so")
    assert symbols
    assert [symbol for symbol in symbols if not re.match("__?Py", symbol)] == []
    assert left_open(package / "tenun-probe") == []


def test_the_list_of_exports_has_all_that_the_module_needs(package):
    """Zig's linker exports everything, where Apple's follows the list."""
    patterns = (ROOT / "build/macos-arm/tenun/exports.map").read_text().split()
    needed = re.findall(
        r"external (_+Z\w{0,4}5tenun\S+) \(from libtenun", run("llvm-nm-19", "-m", package / "_core.so")
    )
    assert needed
    assert [symbol for symbol in needed if not any(fnmatch.fnmatchcase(symbol, each) for each in patterns)] == []
