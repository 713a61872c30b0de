"""cmake/exports.cmake with Microsoft's command lines and mangling, on a few of the core's names."""

import re
import shutil

from emulated import ROOT, run

PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(sample CXX)
add_library(tenun SHARED core.cpp)
include({ROOT}/cmake/exports.cmake)
"""
SOURCE = """
namespace tenun {
struct Variable { Variable(); ~Variable(); int size() const; struct Part { void use(); }; };
Variable::Variable() {}
Variable::~Variable() {}
int Variable::size() const { return 0; }
void Variable::Part::use() {}
namespace ops { int operator+(Variable&, int) { return 0; } namespace complex { void add() {} } }
namespace xla { void provider() {} void hidden() {} }
void stats() {}
void hidden(Variable*) {}
void hidden_stats() {}
}
"""


def test_declared_names_are_exported_and_no_others(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "core.cpp").write_text(SOURCE)
    (tmp_path / "clang-cl").symlink_to(shutil.which("clang-19"))
    settings = {
        "SYSTEM_NAME": "Windows",
        "BUILD_TYPE": "Release",
        "CXX_COMPILER": tmp_path / "clang-cl",
        "CXX_COMPILER_LAUNCHER": "",
        "CXX_STANDARD_LIBRARIES": "",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "SHARED_LINKER_FLAGS": "/nodefaultlib /noentry /manifest:no",
        "AR": shutil.which("llvm-lib-19"),
        "LINKER": shutil.which("lld-link-19"),
        "NM": shutil.which("llvm-nm-19"),
    }
    run("cmake", "-GNinja", "-Bbuild", *(f"-DCMAKE_{name}={value}" for name, value in settings.items()), cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    names = re.findall(r"Name: (\S+?)@tenun@@", run("llvm-readobj-19", "--coff-exports", tmp_path / "build/tenun.dll"))
    members = ["??0Variable", "??1Variable", "?size@Variable", "?use@Part@Variable"]
    assert sorted(names) == sorted([*members, "??Hops", "?add@complex@ops", "?provider@xla", "?stats"])
