"""A wrong shape or type raises at the line that made it, and costs nothing that came before."""

import pytest
import torch
import torch.nn.functional as F
from device_checks import sample

MISTAKES = {
    "add": (lambda x: x + x.new_ones(5), ["add", "[3,4]", "[5]"]),
    "in_place": (lambda x: x[0].add_(x), ["add_", "[4]", "[3,4]"]),
    "matmul": (lambda x: x @ x, ["mm", "[3,4]"]),
    "linear_of_two_types": (lambda x: F.linear(x, x.double()), ["mm", "f32[3,4]", "f64[4,3]"]),
    "convolution": (lambda x: F.conv1d(x[None], x.new_ones(2, 5, 3)), ["[1, 3, 4]", "[2, 5, 3]"]),
    "float_labels": (lambda x: F.nll_loss(x, x[:, 0]), ["nll_loss", "f32[3]"]),
    "bits_of_floats": (lambda x: x & x, ["bitwise_and", "f32[3,4]"]),
    "cat": (lambda x: torch.cat([x, x.t()]), ["cat", "[3,4]", "[4,3]"]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_the_call_raises_and_pending_values_survive(name):
    mistake, words = MISTAKES[name]
    pending = sample(3, 4).to("tenun") * 2
    with pytest.raises(RuntimeError) as raised:
        mistake(pending)
    assert [word for word in words if word not in str(raised.value)] == []
    assert (pending + 1).cpu().equal(sample(3, 4) * 2 + 1)
