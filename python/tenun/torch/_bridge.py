"""Loads the one library that is built against PyTorch, and builds it for a version that the package has none for."""

import contextlib
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from filelock import FileLock

from tenun import _core

_PACKAGE = Path(_core.__file__).parent
_SOURCES = _PACKAGE / "bridge"
_TORCH = Path(torch.__file__).parent
_OLDEST_TORCH = "2.11"
_BYTES_A_COMPILER = 1500 << 20


def load() -> None:
    library = _PACKAGE / f"libtenun_torch-{torch.__version__.partition('+')[0]}.so"
    with contextlib.ExitStack() as stack:
        if not library.exists():
            library = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tenun-"))) / library.name
            _provide(library)
        torch.ops.load_library(str(library))  # type: ignore[no-untyped-call]


def _provide(library: Path) -> None:
    """Takes it from the cache, or builds it while other processes that need it wait."""
    if torch.torch_version.TorchVersion(".".join(torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        raise ImportError(f"Tenun needs PyTorch {_OLDEST_TORCH} or later, but this is PyTorch {torch.__version__}.")
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_SOURCES.rglob("*.*")))).hexdigest()
    key = f"bridge {sources} {torch.__version__} {torch.version.git_version} {os.uname().machine}"
    with contextlib.ExitStack() as stack:
        binary = _core.find_cached(key)
        if binary is None and (folder := _core.cache_folder()):
            with contextlib.suppress(OSError):  # The cache warns of such a folder.
                stack.enter_context(FileLock(folder / "bridge.lock"))
            binary = _core.find_cached(key)
        if binary is None:
            _build(library)
            _core.put_cached(key, library.read_bytes())
        else:
            library.write_bytes(binary)


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        remedy = "xcode-select --install" if sys.platform == "darwin" else "apt install g++"
        raise ImportError(
            f"Tenun must build its bridge to PyTorch {torch.__version__}, once, but the C++ compiler '{command[0]}' "
            f"is missing. Install one ({remedy}), or name it in CXX."
        )
    return command


def _build(library: Path) -> None:
    """The flags are those that cmake/python.cmake gives the prebuilt bridge."""
    from rich.console import Console
    from rich.progress import track

    compiler, folder, bridge = _compiler(), library.parent, _SOURCES / "frontend/torch"
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-ffp-contract=off", "-fPIC", "-fvisibility=hidden", "-w"]
    flags += [f"-I{_SOURCES}", f"-I{_TORCH / 'include'}"]

    def run(*arguments: str | Path) -> None:
        result = subprocess.run([*compiler, *flags, *arguments], cwd=folder, capture_output=True, errors="replace")
        if result.returncode != 0:
            raise ImportError(f"Tenun's bridge does not build for PyTorch {torch.__version__}:\n{result.stderr[:4000]}")

    print(
        f"tenun: building the bridge to PyTorch {torch.__version__}, which takes some minutes, once.", file=sys.stderr
    )
    header = shutil.copy(bridge / "precompiled.h", folder)
    run("-xc++-header", header, "-o", f"{header}.gch")
    sources = sorted(bridge.glob("*.cpp"))
    cores, memory = _core.host_resources()
    with ThreadPoolExecutor(max(1, min(cores, memory // _BYTES_A_COMPILER))) as pool:
        jobs = pool.map(lambda source: run("-include", header, "-c", source), sources)
        console = Console(stderr=True)
        list(track(jobs, "Compiling", len(sources), console=console, transient=True, disable=not console.is_terminal))
    objects = [f"{source.stem}.o" for source in sources]
    run("-shared", *objects, f"-L{_PACKAGE}", f"-L{_TORCH / 'lib'}", "-ltenun", "-ltorch_cpu", "-lc10", "-o", library)
