"""`import onnxruntime` under `tenun run` and after `import tenun.auto`. tests/conformance runs real libraries."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import parse

SCRIPT = str(Path(__file__).with_name("onnxruntime_script.py"))
WAYS = {
    "run": ["-m", "tenun", "run", SCRIPT],
    "auto": ["-c", f"import tenun.auto; exec(open({SCRIPT!r}).read())"],
}


@pytest.mark.parametrize(
    ("way", "package", "ending"),
    [
        ("run", "installed", "fallbacks: onnxruntime.InferenceSession (1), onnxruntime.run (1).\n"),
        ("auto", "hidden", "no fallbacks.\n"),
    ],
)
def test_a_script_for_onnx_runtime_runs_on_tenun(tmp_path, monkeypatch, way, package, ending):
    monkeypatch.setenv("TENUN_FALLBACK", "warn")
    product = parse("m (float[2,2] x) => (float[2,2] y) { y = MatMul(x, w) }", w=2 * np.eye(2, dtype="f4"))
    del product.opset_import[1:]
    onnx.save(product, tmp_path / "product.onnx")
    onnx.save(parse("m (float[2,2] x) => (float y) { y = Det(x) }"), tmp_path / "determinant.onnx")
    run = subprocess.run([sys.executable, *WAYS[way], tmp_path, package], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr.endswith(ending)) == (0, True), run.stderr
    assert ("a model runs on ONNX Runtime" in run.stderr) == (package == "installed")
