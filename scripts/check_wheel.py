"""Tests a release's wheel, which is installed beside the group `release-test`, on any system and with no compiler.

It installs into this environment, in turn, each PyTorch that the wheel has a bridge for.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests/python"
MAX_BYTES = 30e6
# These need no driver, no compiler and nothing of one system.
WITH_NUMPY = ["tile", "tile_language", "setup_report"]
WITH_ONNX = ["onnx_published", "onnx_while_loops"]
WITH_EACH_TORCH = ["mistakes", "training"]
WITH_LATEST_TORCH = ["layers_linear", "recording", "storage", "tile_torch"]
PIP = [sys.executable, "-m", "pip"]


def run_tests(names: list[str]) -> None:
    files = [TESTS / f"test_{name}.py" for name in names]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *files], env=os.environ | {"CXX": "absent"}, check=True)


def torch_versions(files: list[str]) -> list[str]:
    """Those with a bridge that exist for this Python, the latest first."""
    bridged = set(re.findall(r"tenun_torch-([\d.]+)-", " ".join(files)))
    if not bridged:
        return []
    listed = json.loads(subprocess.check_output([*PIP, "index", "versions", "--json", "torch"]))["versions"]
    versions = [each for each in dict.fromkeys(version.partition("+")[0] for version in listed) if each in bridged]
    return versions or sys.exit(f"This Python can install none of PyTorch {', '.join(sorted(bridged))}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel
    if wheel.stat().st_size >= MAX_BYTES:
        sys.exit(f"{wheel.name} has {wheel.stat().st_size:,} bytes, and must have fewer than {MAX_BYTES:,.0f}.")
    with zipfile.ZipFile(wheel) as archive:
        files = archive.namelist()
    if copied := [file for file in files if re.search(r"\.(dy)?libs/.", file)]:
        sys.exit(f"Tenun must need no library but the system's, yet the repair has copied in {', '.join(copied)}.")

    run_tests(WITH_NUMPY + (WITH_ONNX if importlib.util.find_spec("onnxruntime") else []))
    for position, version in enumerate(torch_versions(files)):
        print(f"PyTorch {version}", flush=True)
        subprocess.run([*PIP, "install", "--quiet", "--only-binary=:all:", f"torch=={version}"], check=True)
        run_tests(WITH_EACH_TORCH + (WITH_LATEST_TORCH if position == 0 else []))


if __name__ == "__main__":
    main()
