"""Tenun in one process with packages that bring their own LLVM, whichever is imported first."""

import os
import subprocess
import sys

import pytest

TENUN = """
import numpy as np, tenun
assert tenun.tile("function (A) -> (B) { B = A * A; }")(np.float32([2, 3])).tolist() == [4, 9]
"""
OTHERS = {
    "jax": "import jax; assert jax.jit(lambda x: x * x)(3.0) == 9",
    "numba": "import numba; assert numba.njit(lambda x: x * x)(3.0) == 9",
    "triton": "from triton._C.libtriton import llvm; llvm.init_targets(); llvm.context()",
}


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
@pytest.mark.parametrize("package", OTHERS)
def test_both_compile(package, order, tmp_path):
    pytest.importorskip(package)
    script = "\n".join([OTHERS[package], TENUN][::order])
    variables = {"TENUN_DEVICE": "cpu", "JAX_PLATFORMS": "cpu", "TENUN_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
