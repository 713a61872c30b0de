"""The `xla` device, on XLA's CPU platform. tests/conformance/test_xla.py has the long runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CONVOLVE = """
import numpy as np, tenun
f = tenun.tile("function (I[N], K[M]) -> (O) { O[i: N - M + 1] = +(I[i + j] * K[j]); }")
print(f(np.arange(4, dtype="f"), np.ones(2, "f")).tolist(), tenun.stats()["kernels_compiled"])
"""


def python(*arguments, **variables):
    environment = os.environ | {"TENUN_DEVICE": "xla", "TENUN_FALLBACK": "error"} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=900)


def test_programs(tmp_path):
    run = python(HERE / "xla_programs.py", TENUN_CACHE_DIR=str(tmp_path))
    assert run.returncode == 0, run.stderr
    assert len(run.stdout.split()) == 6


def test_a_script_for_torch_xla_trains(tmp_path):
    run = python("-m", "tenun", "run", HERE / "torch_xla_script.py", tmp_path / "saved.pt")
    assert run.returncode == 0, run.stderr
    assert re.search(r"tenun run: ran on xla, .* no fallbacks", run.stderr)


def test_the_module_is_dumped_and_a_second_process_compiles_nothing(tmp_path):
    cache = {"TENUN_CACHE_DIR": str(tmp_path / "cache")}
    assert python("-c", CONVOLVE, TENUN_DUMP=str(tmp_path), **cache).stdout == "[1.0, 3.0, 5.0] 1\n"
    assert re.search(r"stablehlo.convolution.*HIGHEST", (tmp_path / "plan0/stablehlo0.mlir").read_text())
    second = python("-c", CONVOLVE, **cache)
    assert (second.stdout, second.stderr) == ("[1.0, 3.0, 5.0] 0\n", "")


def test_the_user_can_allow_less_precision(tmp_path):
    python("-c", CONVOLVE, TENUN_DUMP=str(tmp_path), JAX_DEFAULT_MATMUL_PRECISION="high")
    assert "<precision HIGH>" in (tmp_path / "plan0/stablehlo0.mlir").read_text()


def test_without_the_extra_it_says_what_to_install():
    run = python("-c", f"import sys; sys.modules['jax'] = None\n{CONVOLVE}")
    assert "pip install 'tenun[xla]'" in run.stderr.splitlines()[-1]
