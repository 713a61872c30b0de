"""Runs clang-tidy on C++ files in parallel, skipping those that have passed and not changed since."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PASSED = Path("build/tidy")


def flags_by_file(builds: list[Path]) -> dict[Path, list[str]]:
    """The flags that decide what each file means. The others, such as GCC's precompiled headers, may not suit Clang."""
    flags = {}
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            words = shlex.split(re.sub(r" (-isystem|-isysroot) ", r" \1", entry["command"]))
            wanted = [word for word in words if word.startswith(("-I", "-D", "-isys", "-std="))]
            flags[Path(entry["file"]).resolve()] = wanted
    return flags


def with_headers(source: Path) -> list[Path]:
    """A file and all of the project's headers that it includes."""
    files = [source]
    for file in files:
        for name in re.findall(r'#include "(.+)"', file.read_text()):
            paths = dict.fromkeys(
                folder / name for folder in (file.parent, Path("src"), Path("include"), Path("tests/cpp"))
            )
            files += [path for path in paths if path.exists() and path not in files]
    return files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--builds", type=Path, nargs="+", required=True, help="folders with compile_commands.json")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    flags = flags_by_file(arguments.builds)
    version = subprocess.check_output([arguments.program, "--version"])
    PASSED.mkdir(parents=True, exist_ok=True)

    def passes(source: Path) -> bool:
        command = [
            arguments.program,
            "--quiet",
            str(source),
            "--",
            *flags.get(source.resolve(), ["-std=c++20", "-Iinclude", "-Isrc"]),
        ]
        contents = [file.read_bytes() for file in [Path(".clang-tidy"), *with_headers(source)]]
        stamp = PASSED / hashlib.sha256(repr((version, command, contents)).encode()).hexdigest()
        if not stamp.exists():
            result = subprocess.run(command, capture_output=True, text=True)
            print(
                f"clang-tidy {source}\n{result.stdout}{result.stderr if result.returncode else ''}", end="", flush=True
            )
            if result.returncode == 0:
                stamp.touch()
        return stamp.exists()

    with ThreadPoolExecutor(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) as pool:
        results = list(pool.map(passes, sorted(arguments.sources)))
    print(f"clang-tidy found fault with {results.count(False)} of {len(results)} files")
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())
