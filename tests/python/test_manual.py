"""Runs the Python examples of the README and of the manual's pages. Those of Tile and of language models have tests of
their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx_models import parse

ROOT = Path(__file__).parents[2]
# What a page takes as given, and what must hold after its examples.
PAGES = {
    "README.md": ("", "assert model.weight.is_tenun and model.weight.grad.abs().sum() > 0"),
    "docs/keras.md": (
        "import numpy as np; images, labels = np.random.rand(64, 784), np.arange(64) % 10",
        "assert len(model.history.history['loss']) == 3 and Product()(np.ones((2, 3), 'float32')).shape == (2, 4)",
    ),
    "docs/pytorch.md": (
        "import torch, tenun.torch; model = torch.nn.Linear(2, 3).to('tenun');"
        "optimizer = torch.optim.Adam(model.parameters());"
        "batches = [(torch.ones(1, 2).to('tenun'), torch.tensor([label]).to('tenun') + 1) for label in (0, 2, 1)]",
        "assert optimizer.state[model.bias]['step'] == 2 and model.bias.isfinite().all()",
    ),
    "docs/libraries.md": ("", "assert squares.tolist() == [0, 1, 4, 9]"),
    "docs/quantization.md": ("", "assert scores.shape == (2, 1000) and scores.isfinite().all()"),
    "docs/devices.md": ("import torch", "assert torch.backends.cuda.matmul.allow_tf32"),
    "docs/onnx.md": (
        "import numpy as np; tokens = np.ones((3, 1, 8, 1, 64), np.float32)",
        "assert scores.shape == (1, 3, 1, 1) and logits.numpy().item() == 3 * 8 * 64",
    ),
}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path):
    model = parse("m (float[1,3,224,224] x) => (float[1,3,1,1] y) { y = GlobalAveragePool(x) }")
    onnx.save(model, tmp_path / "model.onnx")
    decoder = parse("""d (float[1,8,1,64] token, float[1,8,n,64] past)
        => (float[1,1,1,1] logits, float[1,8,m,64] present) {
        present = Concat<axis = 2>(past, token)
        logits = ReduceSum(present)
    }""")
    onnx.save(decoder, tmp_path / "decoder.onnx")
    before, after = PAGES[page]
    command = [sys.executable, "-c", "\n".join([before, *examples(page), after])]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"TENUN_FALLBACK": "error"}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_no_page_is_left_out():
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} - {"docs/tile.md", "docs/language-models.md"}
    assert {page for page in pages if examples(page)} <= set(PAGES)
