"""Building a bridge, from sources of a few lines. Clang stands in for Microsoft's compiler."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tenun.torch import _bridge, _bridge_build

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="builds stand-ins for other libraries with Linux's tools")
LIBRARIES = {"tenun": "package", "torch_cpu": "torch/lib", "c10": "torch/lib"}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "Änne's 环境"
    files = {
        "torch/include/torch.h": 'extern "C" int tenun(), torch_cpu(), c10();',
        "package/bridge/frontend/torch/precompiled.h": "#include <torch.h>",
        "package/bridge/frontend/torch/sum.cpp": "int sum() { return tenun() + torch_cpu() + c10(); }",
        "package/bridge/frontend/torch/start.cpp": "int sum(); int total = sum();",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in ("torch/lib", "objects"):
        (folder / name).mkdir()
    return folder


def build(compiler, folder, name):
    library = folder / "objects" / name
    assert len(list(compiler.build(folder / "package", folder / "torch", library, jobs=1))) == 2
    return library


@on_linux
def test_a_bridge_finds_the_libraries_that_are_loaded(folder, capfd):
    for name, place in LIBRARIES.items():
        file = folder / place / f"lib{name}.so"
        source = f'int puts(const char*); int {name}(void) {{ return puts("{name}"); }}'
        command = ["cc", "-xc", "-", "-shared", f"-Wl,-soname,lib{name}_stand_in.so", "-o", file]
        subprocess.run(command, input=source, text=True, check=True)
        ctypes.CDLL(str(file))
    ctypes.CDLL(str(build(_bridge_build.find_compiler(), folder, "bridge.so")))
    ctypes.CDLL(None).fflush(None)
    assert sorted(capfd.readouterr().out.split()) == sorted(LIBRARIES)


@on_linux
def test_the_commands_for_msvc_make_a_dll(folder):
    clang, dlltool = shutil.which("clang-19"), shutil.which("llvm-dlltool-19")
    if not (clang and dlltool and shutil.which("lld-link-19")):
        pytest.skip("needs Clang 19 and its linker")
    for name, place in (LIBRARIES | {"tenun": "package/bridge"}).items():
        (folder / "exports.def").write_text(f"LIBRARY {name}.dll\nEXPORTS {name}")
        command = [dlltool, "-m", "i386:x86-64", "-d", "exports.def", "-l", f"{place}/{name}.lib"]
        subprocess.run(command, cwd=folder, check=True)
    program = [clang, "--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "-fuse-ld=lld", "/Zl"]
    without_runtime = {"LINK": "/noentry /nodefaultlib", "PATH": "/usr/bin"}
    binary = build(_bridge_build.Msvc(program, without_runtime), folder, "bridge.dll").read_bytes()
    assert all(f"{name}.dll".encode() in binary for name in LIBRARIES)


@on_linux
def test_a_failure_gives_the_compilers_words(folder):
    (folder / "package/bridge/frontend/torch/sum.cpp").write_text("#error no such operator")
    with pytest.raises(_bridge_build.BuildError, match="no such operator"):
        build(_bridge_build.find_compiler(), folder, "bridge.so")


def test_only_the_builds_of_one_commit_share_a_bridge():
    name = _bridge_build.library_name
    assert name("2.16.0+cpu", "3136e671b6") == name("2.16.0+cu132", "3136e671b6") == name("2.16.0", "3136e671b6")
    assert name("2.16.0+vendor", "351ff442aa") != name("2.16.0", "3136e671b6") != name("2.16.1", "3136e671b6")


def test_a_build_with_mingw_says_why_it_has_no_bridge(monkeypatch, tmp_path):
    monkeypatch.setattr(_bridge, "_PACKAGE", tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ImportError, match="built with MinGW"):
        patch.setattr(sys, "platform", "win32")
        _bridge.load()


def test_on_windows_cxx_may_be_a_path_with_spaces_but_must_be_msvc(monkeypatch, tmp_path):
    compiler = tmp_path / "Program Files/cl.exe"
    compiler.parent.mkdir()
    compiler.touch(0o755)
    for named, rest in [(compiler, []), (f'"{compiler}" /IC:\\include', ["/IC:\\include"])]:
        monkeypatch.setenv("CXX", str(named))
        assert _bridge_build._find_msvc().program == [str(compiler), *rest]
    monkeypatch.setenv("CXX", "g++")
    with pytest.raises(_bridge_build.BuildError, match="needs cl or clang-cl"):
        _bridge_build._find_msvc()


def test_on_windows_processes_share_one_copy_and_mend_a_damaged_one(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def rename_as_on_windows(file, target):
        if target.exists():
            raise FileExistsError
        file.replace(target)

    def keep():
        (tmp_path / "bridge.dll").write_bytes(b"whole")
        return _bridge._move_to_lasting_file(tmp_path / "bridge.dll")

    monkeypatch.setattr(Path, "rename", rename_as_on_windows)
    first = keep()
    identity = first.stat().st_ino
    assert keep().stat().st_ino == identity
    first.write_bytes(b"half")
    assert keep().read_bytes() == first.read_bytes() == b"whole"
