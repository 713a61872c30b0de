"""Loads the one library that is built against PyTorch, and builds it for a version that the package has none for."""

import contextlib
import hashlib
import platform
import sys
import tempfile
from pathlib import Path

import torch
from filelock import FileLock

from tenun import _core
from tenun.torch import _bridge_build

_PACKAGE = Path(_core.__file__).parent
_TORCH = Path(torch.__file__).parent
_OLDEST_TORCH = "2.11"
_BYTES_A_COMPILER = 1500 << 20


def load() -> None:
    library = _PACKAGE / _bridge_build.library_name(torch.__version__, torch.version.git_version)
    with contextlib.ExitStack() as stack:
        if not library.exists():
            _check_buildable()
            library = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tenun-"))) / library.name
            _provide(library)
            if sys.platform == "win32":
                library = _move_to_lasting_file(library)
        torch.ops.load_library(str(library))  # type: ignore[no-untyped-call]


def _check_buildable() -> None:
    if torch.torch_version.TorchVersion(".".join(torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        raise ImportError(f"Tenun needs PyTorch {_OLDEST_TORCH} or later, but this is PyTorch {torch.__version__}.")
    if sys.platform == "win32" and not (_PACKAGE / "bridge/tenun.lib").exists():
        raise ImportError(
            "This Tenun was built with MinGW, whose C++ cannot call that of PyTorch for Windows. It runs ONNX models "
            "and Tile. For PyTorch, install a Tenun that was built with Microsoft's compiler."
        )


def _provide(library: Path) -> None:
    """Takes it from the cache, or builds it while other processes that need it wait."""
    files = sorted((_PACKAGE / "bridge").rglob("*.*"))
    sources = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    key = f"bridge {sources} {torch.__version__} {torch.version.git_version} {platform.machine()}"
    with contextlib.ExitStack() as stack:
        binary = _core.find_cached(key)
        if binary is None and (folder := _core.cache_folder()):
            with contextlib.suppress(OSError):  # The cache warns of such a folder.
                stack.enter_context(FileLock(folder / "bridge.lock"))
            binary = _core.find_cached(key)
        if binary is None:
            try:
                _build(library)
            except _bridge_build.BuildError as error:
                message = f"Tenun must build its bridge to PyTorch {torch.__version__}, once, but {error}"
                raise ImportError(message) from None
            _core.put_cached(key, library.read_bytes())
        else:
            library.write_bytes(binary)


def _build(library: Path) -> None:
    from rich.console import Console
    from rich.progress import track

    compiler = _bridge_build.find_compiler()
    print(
        f"tenun: building the bridge to PyTorch {torch.__version__}, which takes some minutes, once.", file=sys.stderr
    )
    cores, memory = _core.host_resources()
    steps = compiler.build(_PACKAGE, _TORCH, library, jobs=max(1, min(cores, memory // _BYTES_A_COMPILER)))
    console, total = Console(stderr=True), len(_bridge_build.sources(_PACKAGE))
    list(track(steps, "Compiling", total, console=console, transient=True, disable=not console.is_terminal))


def _move_to_lasting_file(library: Path) -> Path:
    """Windows cannot delete a loaded library. So that each process does not leave a copy behind, all load the same."""
    binary = library.read_bytes()
    lasting = Path(tempfile.gettempdir(), f"{library.stem}-{hashlib.sha256(binary).hexdigest()[:16]}{library.suffix}")
    with contextlib.suppress(FileExistsError):
        library.rename(lasting)
    if lasting.read_bytes() != binary:
        library.replace(lasting)
    return lasting
