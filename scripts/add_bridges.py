"""Adds to a wheel the bridges for the latest versions of PyTorch. It needs the packages `pip` and `wheel`.

A bridge knows nothing of Python, so each is compiled once, kept in build/bridges, and put into all wheels of a system.
"""

import argparse
import hashlib
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
import zipfile
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILDER = ROOT / "python/tenun/torch/_bridge_build.py"
# 2.14.1 is the last for Python 3.10.
VERSIONS = ["2.14.0", "2.14.1", "2.15.0", "2.16.0"]
# Each of those versions has wheels for this Python.
PYTHON = "3.12"
NEEDED = ["torch/version.py", "torch/include/*", "torch/lib/*torch_cpu.*", "torch/lib/*c10.*"]


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def unpack_torch(version: str, folder: Path) -> Path:
    options = ["--no-deps", "--only-binary=:all:", f"--python-version={PYTHON}", f"--dest={folder}"]
    run_module("pip", "download", *options, f"torch=={version}")
    (wheel,) = folder.glob("torch-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if any(fnmatch(name, p) for p in NEEDED)])
    return folder / "torch"


def build_bridge(package: Path, version: str, destination: Path) -> None:
    builder = runpy.run_path(str(BUILDER))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)
    with tempfile.TemporaryDirectory() as folder:
        torch = unpack_torch(version, Path(folder))
        about = runpy.run_path(str(torch / "version.py"))
        library = Path(folder, builder["library_name"](about["__version__"], about["git_version"]))
        print(f"Building {library.name}", flush=True)
        list(builder["find_compiler"]().build(package, torch, library, jobs))
        destination.mkdir(parents=True, exist_ok=True)
        shutil.move(library, destination)


def store_for(package: Path) -> Path:
    """Named for all that a bridge is built from, so that a stale one is never taken."""
    files = [BUILDER, *sorted(file for file in (package / "bridge").rglob("*") if file.suffix in (".h", ".cpp"))]
    return ROOT / "build/bridges" / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


def main() -> None:
    has_torch = (sys.platform, platform.machine()) != ("darwin", "x86_64")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--to", type=Path, metavar="FOLDER", help="write a new wheel there, and leave the first alone")
    parser.add_argument("--torch", nargs="+", default=VERSIONS if has_torch else [], metavar="VERSION")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run_module("wheel", "unpack", "--dest", folder, options.wheel)
        (package,) = Path(folder).glob("*/tenun")
        store = store_for(package)
        for version in options.torch:
            pattern = f"*tenun_torch-{version}-*"
            if not any(store.glob(pattern)):
                build_bridge(package, version, store)
            (library,) = store.glob(pattern)
            shutil.copy(library, package)
        run_module("wheel", "pack", "--dest-dir", options.to or options.wheel.parent, package.parent)


if __name__ == "__main__":
    main()
