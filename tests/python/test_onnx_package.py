"""The C++ example, built against the installed CMake package."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import parse, peer

ROOT = Path(__file__).parents[2]
NETWORK = """network (float[batch,3,8,8] image) => (float[batch,10] scores) {
    c = Conv<pads = [1, 1, 1, 1]>(image, w)  r = Relu(c)  f = Flatten(r)  scores = Gemm(f, head) }"""


def test_the_example_classifies_an_image(tmp_path):
    build, prefix = tmp_path / "build", tmp_path / "prefix"
    subprocess.run(["cmake", "--install", ROOT / "build/release", "--prefix", prefix], check=True)
    subprocess.run(
        ["cmake", "-S", ROOT / "examples/classify", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)

    rng = np.random.default_rng(0)
    model = parse(
        NETWORK, w=rng.standard_normal((4, 3, 3, 3), np.float32), head=rng.standard_normal((256, 10), np.float32) / 30
    )
    pixels = rng.integers(0, 256, (16, 20, 3), np.uint8)
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "i.ppm").write_bytes(b"P6\n# noise\n20 16\n255\n" + pixels.tobytes())
    (tmp_path / "labels").write_text("\n".join(f"class {kind}" for kind in range(10)))
    printed = subprocess.check_output([build / "classify", "m.onnx", "i.ppm", "labels"], cwd=tmp_path, text=True)

    image = (pixels[:, 2:18].reshape(8, 2, 8, 2, 3).mean((1, 3)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    weights = np.exp(peer(model).run(None, {"image": np.float32(image.transpose(2, 0, 1)[None])})[0][0])
    best = np.argsort(-weights)[:5]
    rows = [line.split("\t") for line in printed.splitlines()]
    assert [(row[0], row[2]) for row in rows] == [(str(kind), f"class {kind}") for kind in best]
    assert [float(row[1]) for row in rows] == pytest.approx(weights[best] / weights.sum(), rel=1e-4)

    refused = subprocess.run([build / "classify", "i.ppm", "i.ppm"], cwd=tmp_path, text=True, capture_output=True)
    assert (refused.returncode, "cannot load i.ppm" in refused.stderr) == (1, True)
