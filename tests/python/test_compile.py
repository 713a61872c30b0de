"""`torch.compile(backend="tenun")`, with tensors on the device and on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from device_checks import sample
from torch import nn

import tenun


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.head = nn.Conv1d(3, 8, 3, bias=False), nn.BatchNorm1d(8), nn.Linear(8, 4)

    def forward(self, x):
        x = self.norm(self.convolution(x)).relu_().transpose(1, 2)[:, None]
        x = x + torch.arange(8, device=x.device) / torch.tensor(8.0)
        return self.head(F.scaled_dot_product_attention(x, x, x, is_causal=True).mean((1, 2)))


@pytest.fixture(autouse=True)
def forget_earlier_graphs():
    torch.compiler.reset()


def train_and_score(model, run, device):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for size in (4, 4, 3):
        optimizer.zero_grad()
        F.cross_entropy(run(sample(size, 3, 7).to(device)), torch.arange(size).to(device)).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        return run(sample(2, 3, 7).to(device)), model.state_dict()


@pytest.mark.parametrize("device", ["tenun", "cpu"])
def test_training_and_inference(device):
    torch.manual_seed(0)
    plain = Network()
    model = copy.deepcopy(plain).to(device)
    before = tenun.stats()
    actual = train_and_score(model, torch.compile(model, backend="tenun", fullgraph=True), device)
    assert actual[0].device.type == device
    assert tenun.stats()["kernels_launched"] > before["kernels_launched"]
    assert tenun.stats()["fallbacks"] == before["fallbacks"]
    torch.testing.assert_close(actual, train_and_score(plain, plain, "cpu"), check_device=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", ["tenun", "cpu"])
def test_writes_aliases_and_breaks_in_the_graph(device):
    def compute(base, column):
        column.add_(1)
        doubled = base * 2
        if doubled.sum() > 0:
            base[0] = 5
        return doubled, base.t(), column.exp()

    def outcome(function, base):
        results = function(base, base[:, 1])
        results[1].neg_()
        return results, base

    actual = outcome(torch.compile(compute, backend="tenun"), sample(3, 4).abs().to(device))
    torch.testing.assert_close(actual, outcome(compute, sample(3, 4).abs()), check_device=False)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_transformer_layers_that_take_their_fast_path_on_the_cpu(options, monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()
    for weight in layer.parameters():
        nn.init.uniform_(weight, -1, 1)
    padding, future = torch.tensor([[False, False, True], [False] * 3]), torch.ones(3, 3, dtype=torch.bool).triu(1)

    def compute(x):
        return (
            layer(x),
            layer(x, src_key_padding_mask=padding),
            layer(x, future, padding),
            layer.self_attn(x, x, x, padding),
            layer.self_attn(x, x, x, attn_mask=future, average_attn_weights=False),
            layer.self_attn(x, x, x, need_weights=False)[0],
        )

    with torch.no_grad():
        actual = torch.compile(compute, backend="tenun", fullgraph=True)(sample(2, 3, 8))
        torch.testing.assert_close(actual, compute(sample(2, 3, 8)))


def test_a_late_error_names_a_line_of_the_program():
    rows = torch.compile(lambda table, indices: table[indices + 1], backend="tenun")
    with pytest.raises(IndexError, match=f"The call was index at {__file__}:"):
        rows(sample(3).to("tenun"), torch.tensor([2]).to("tenun")).cpu()


@pytest.mark.parametrize("options", [{}, {"backend": "inductor", "mode": "max-autotune"}])
def test_no_back_end_need_be_named(options):
    x = sample(4).to("tenun").requires_grad_()
    torch.compile(lambda x: x.sin().sum(), fullgraph=True, **options)(x).backward()
    torch.testing.assert_close(x.grad.cpu(), sample(4).cos())


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older versions may not ask the device's module")
def test_inductor_says_what_to_do_when_it_is_called_directly():
    with pytest.raises(Exception, match="Inductor makes no kernels for tenun"):
        torch._inductor.compile(torch.fx.symbolic_trace(lambda x: (x.sin(),)), [torch.ones(2, device="tenun")])
