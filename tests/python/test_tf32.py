"""PyTorch's flags decide which contractions a device may compute in TF32."""

import os
import re
import subprocess
import sys

import pytest

PROGRAM = """
import torch, tenun.torch
from torch.nn.functional import conv2d, linear

{}
shapes = [(2, 3, 8, 8), (5, 3, 3, 3), (7, 6)]
images, filters, weight = inputs = [torch.rand(shape).to("tenun").requires_grad_() for shape in shapes]
loss = (linear(conv2d(images, filters), weight) @ weight).square().sum()
[gradient.cpu() for gradient in torch.autograd.grad(loss, inputs)]
"""
HIGH = "torch.set_float32_matmul_precision('high')"


@pytest.mark.parametrize(
    ("flags", "in_matmuls", "in_convolutions"),
    [("", False, False), (HIGH, True, True), (f"{HIGH}; torch.backends.cudnn.allow_tf32 = False", True, False)],
)
def test_only_what_the_flags_allow_is_marked(flags, in_matmuls, in_convolutions, tmp_path):
    variables = os.environ | {"TENUN_DEVICE": "cpu", "TENUN_DUMP": str(tmp_path), "TENUN_CHECK": "1"}
    subprocess.run([sys.executable, "-c", PROGRAM.format(flags)], env=variables, check=True)
    graphs = "".join(file.read_text() for file in tmp_path.glob("plan*/0-record.txt"))
    products = re.findall(r"contract f32\S* %\w+ %\w+ .*", graphs)
    has_window = re.compile(r"i\d[+-]").search
    assert {product.endswith(" tf32") for product in products if not has_window(product)} == {in_matmuls}
    assert {product.endswith(" tf32") for product in products if has_window(product)} == {in_convolutions}
