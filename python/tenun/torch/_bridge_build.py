"""Names and compiles a bridge. The flags are those that CMake gives the bridge of cmake/bridge.cmake.

CMake and the scripts for releases load this file by its path, so it imports only the standard library.
"""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Command = list[str | Path]

_HEADER = "precompiled.h"


class BuildError(Exception):
    """There is no compiler that fits, or it has failed."""


def library_name(version: str, commit: str) -> str:
    """The file of the bridge that fits a PyTorch.

    Any commit may change PyTorch's C++ interface, so neither a patch release nor a vendor's fork shares a bridge. The
    builds of one commit for CPU, CUDA and ROCm do: they differ in no class or function that the bridge uses.
    """
    stem = f"tenun_torch-{version.partition('+')[0]}-{commit[:7]}"
    return f"{stem}.dll" if sys.platform == "win32" else f"lib{stem}.so"


def sources(package: Path) -> list[Path]:
    return sorted((package / "bridge/frontend/torch").glob("*.cpp"))


@dataclasses.dataclass
class Compiler:
    """GCC or Clang."""

    program: list[str]
    environment: dict[str, str] | None = None

    def build(self, package: Path, torch: Path, library: Path, jobs: int) -> Iterator[None]:
        """Yields after each source. `package` and `torch` are installed packages. Objects go beside `library`."""
        folder = library.parent
        flags = self.flags([package / "bridge", torch / "include"])
        shutil.copy(package / "bridge/frontend/torch" / _HEADER, folder)
        self.run([*flags, *self.precompile(folder)], folder)
        with ThreadPoolExecutor(jobs) as pool:
            yield from pool.map(lambda source: self.run([*flags, *self.compile(source)], folder), sources(package))
        self.run(self.link(package, torch, library), folder)

    def flags(self, includes: Sequence[Path]) -> Command:
        # libc++ tells types apart by address, so a hidden one would not catch what the core throws.
        visibility = "-fvisibility-ms-compat" if sys.platform == "darwin" else "-fvisibility=hidden"
        flags = ["-std=c++20", "-O2", "-DNDEBUG", "-ffp-contract=off", "-fPIC", visibility, "-w"]
        return [*flags, *(f"-I{folder}" for folder in includes)]

    def precompile(self, folder: Path) -> Command:
        return ["-xc++-header", _HEADER, "-o", f"{_HEADER}.gch"]

    def compile(self, source: Path) -> Command:
        return ["-include", _HEADER, "-c", source]

    def link(self, package: Path, torch: Path, library: Path) -> Command:
        objects = sorted(file.name for file in library.parent.glob("*.o"))
        is_mac = sys.platform == "darwin"
        options = ["-bundle", "-Wl,-x,-rpath,@loader_path"] if is_mac else ["-shared", "-Wl,-s,-rpath,$ORIGIN"]
        libraries = [f"-L{package}", f"-L{torch / 'lib'}", "-ltenun", "-ltorch_cpu", "-lc10"]
        return [*options, *objects, *libraries, "-o", library.name]

    def run(self, arguments: Command, folder: Path) -> None:
        command = [*self.program, *arguments]
        result = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, errors="replace")
        if result.returncode != 0:
            raise BuildError(f"the compiler failed:\n{(result.stdout + result.stderr)[:4000]}")


class Msvc(Compiler):
    """Microsoft's compiler, or clang-cl."""

    def flags(self, includes: Sequence[Path]) -> Command:
        flags = ["/nologo", "/std:c++20", "/O2", "/MD", "/EHsc", "/fp:precise", "/bigobj", "/utf-8", "/w"]
        flags += ["/permissive-", "/Zc:__cplusplus", "/Zc:inline", "/Zc:preprocessor"]
        flags += ["/DNDEBUG", "/DNOMINMAX", "/DWIN32_LEAN_AND_MEAN", "/D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR"]
        return [*flags, "/I.", *(f"/I{folder}" for folder in includes)]

    def precompile(self, folder: Path) -> Command:
        (folder / "precompiled.cpp").touch()
        return [f"/Yc{_HEADER}", f"/FI{_HEADER}", "/Fpprecompiled.pch", "/c", "precompiled.cpp"]

    def compile(self, source: Path) -> Command:
        return [f"/Yu{_HEADER}", f"/FI{_HEADER}", "/Fpprecompiled.pch", "/c", f"/Tp{source}"]

    def link(self, package: Path, torch: Path, library: Path) -> Command:
        objects = sorted(file.name for file in library.parent.glob("*.obj"))
        libraries = [package / "bridge/tenun.lib", torch / "lib/torch_cpu.lib", torch / "lib/c10.lib"]
        return ["/nologo", "/LD", *objects, f"/Fe{library.name}", "/link", *libraries]


def find_compiler() -> Compiler:
    if sys.platform == "win32":
        return _find_msvc()
    program = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    remedy = "xcode-select --install" if sys.platform == "darwin" else "apt install g++"
    return Compiler(_locate(program, os.environ.get("PATH"), remedy))


def _find_msvc() -> Msvc:
    environment = visual_studio_environment()
    named = os.environ.get("CXX", "").strip() or "cl"
    # Backslashes are no escapes here, and a path with spaces often comes without quotes.
    program = [named] if shutil.which(named) else [word.strip('"') for word in shlex.split(named, posix=False)]
    if not any(Path(word).stem.lower() in ("cl", "clang-cl") for word in program):
        raise BuildError(f"PyTorch for Windows needs cl or clang-cl, and CXX names '{named}'.")
    return Msvc(_locate(program, environment.get("PATH"), "the C++ Build Tools of Visual Studio"), environment)


def _locate(program: list[str], path: str | None, remedy: str) -> list[str]:
    file = shutil.which(program[0], path=path)
    if file is None:
        raise BuildError(f"the C++ compiler '{program[0]}' is missing. Install one ({remedy}), or name it in CXX.")
    return [str(Path(file).absolute()), *program[1:]]


def visual_studio_environment() -> dict[str, str]:
    """The variables of a developer prompt for x86-64, or this process's own if there is no Visual Studio."""
    environment = dict(os.environ)
    vswhere = Path(environment.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer/vswhere.exe")
    if environment.get("VSCMD_ARG_TGT_ARCH") == "x64" or not vswhere.exists():
        return environment
    wanted = ["-latest", "-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"]
    found = subprocess.run([vswhere, *wanted, "-utf8", "-property", "installationPath"], capture_output=True).stdout
    if not found.strip():
        return environment
    script = Path(found.decode().strip(), "VC/Auxiliary/Build/vcvars64.bat")
    # With /u the variables come as UTF-16, whatever the code page. /s takes off the outer quotes alone.
    listing = subprocess.run(f'cmd /d /u /s /c ""{script}" >nul && set"', capture_output=True).stdout
    for line in listing.decode("utf-16-le", errors="replace").splitlines():
        name, _, value = line.partition("=")
        if name and value:
            environment[name.upper()] = value
    return environment
