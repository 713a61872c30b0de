"""Runs what scripts/cross-build.sh has built."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARDS = 2


def run(*command, status=0, cwd=None, **variables):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    variables = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=variables, timeout=3600, **pipes)
    output = result.stdout.decode(errors="replace").replace("\r\n", "\n")
    failures = [line for line in output.splitlines() if "FAILED" in line]
    assert result.returncode == status, "\n".join([*failures, output[-4000:]])
    return output


def shard_variables(shard):
    return {"GTEST_TOTAL_SHARDS": SHARDS, "GTEST_SHARD_INDEX": shard}


def pytest_arguments(*files):
    return ["-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/python/{file}" for file in files)]
