"""`tenun.torch.quantize`: the weights that it leaves, and that a model still does all that it did."""

import copy
import io
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import tenun
import tenun.torch


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.hidden, self.head = nn.Embedding(100, 72), nn.Linear(72, 72), nn.Linear(72, 100)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.hidden(self.embedding(tokens)).tanh())


def rounded(weight, bits):
    half = 2 ** (bits - 1)
    blocks = nn.functional.pad(weight.detach(), (0, -weight.shape[1] % 32)).unflatten(1, (-1, 32))
    scale = (blocks.gather(2, blocks.abs().argmax(2, keepdim=True)) / -half).bfloat16().float()
    return ((blocks / scale).nan_to_num().round().clamp(-half, half - 1) * scale).flatten(1)[:, : weight.shape[1]]


def pair(bits):
    """A quantized model, and one on the CPU that has the same weights as floats."""
    plain = Tied()
    ours = tenun.torch.quantize(copy.deepcopy(plain).to("tenun"), bits)
    for layer in (plain.embedding, plain.hidden):
        layer.weight.data = rounded(layer.weight, bits)
    return ours, plain


def assert_alike(ours, plain, tokens=(5, 99, 0), **tolerances):
    tokens = torch.tensor(tokens)
    actual = ours(tokens.to(ours.hidden.bias.device)).cpu()
    torch.testing.assert_close(actual, plain(tokens), **{"rtol": 1e-5, "atol": 1e-4} | tolerances)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("shape", [(1, 1), (64, 32), (70, 100)])
def test_weights_are_the_nearest_codes_of_their_blocks(bits, shape):
    layer = nn.Linear(*shape)
    layer.weight.data[-1, :32] = 0
    layer.weight.data[0] *= 1e-20
    expected = rounded(layer.weight, bits)
    assert torch.equal(tenun.torch.quantize(layer.to("tenun"), bits).weight.cpu(), expected)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [2, 3, 50])
def test_a_model_computes_with_those_weights(bits, rows):
    assert_alike(*pair(bits), range(rows))


def quantized_layer(inputs, outputs, bits):
    """The layer, and its weights as doubles."""
    torch.manual_seed(0)
    layer = nn.Linear(inputs, outputs, bias=False)
    weight = rounded(layer.weight, bits).double()
    return tenun.torch.quantize(layer.to("tenun"), bits), weight


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("inputs", [100, 256])
def test_one_row_keeps_15_bits_below_the_greatest_of_each_block(bits, inputs):
    layer, weight = quantized_layer(inputs, 70, bits)
    for magnitude in (1e-25, 1, 1e25):
        x = torch.randn(inputs) * magnitude
        x[5] *= 1000
        greatest = nn.functional.pad(x.abs(), (0, -inputs % 32)).view(-1, 32).amax(1).repeat_interleave(32)[:inputs]
        error = layer(x.to("tenun")).cpu() - weight @ x.double()
        assert (error.abs() <= 2**-15 * weight.abs() @ greatest.double()).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_many_rows_keep_the_bits_of_bfloat16(bits):
    layer, weight = quantized_layer(100, 70, bits)
    x = torch.randn(50, 100).double()
    error = layer(x.float().to("tenun")).cpu() - x @ weight.t()
    assert (error.abs() <= 2**-8 * x.abs() @ weight.abs().t()).all()


@pytest.mark.parametrize("rows", [1, 50])
def test_zeros_stay_zero_and_what_is_not_finite_spreads(rows):
    layer, _ = quantized_layer(64, 64, 8)
    x = torch.zeros(rows, 64)
    assert layer(x.to("tenun")).eq(0).all()
    x[0, 40] = torch.nan
    assert layer(x.to("tenun"))[0].isnan().all()
    x[0, 40] = torch.inf
    assert not layer(x.to("tenun"))[0].isfinite().any()


@pytest.mark.parametrize("bits", [4, 8])
def test_one_row_is_exact_at_the_ends_of_both_types(bits):
    layer, half = nn.Linear(64, 64, bias=False), 2 ** (bits - 1)
    layer.weight.data.fill_(-half)
    x = torch.tensor([[-32767.0] * 32 + [32767.0] * 16 + [0] * 16])
    assert tenun.torch.quantize(layer.to("tenun"), bits)(x.to("tenun")).eq(16 * 32767 * half).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("shape", [(32, 64), (256, 192), (100, 70)])
def test_one_row_is_exact_for_every_code_in_every_place(bits, shape):
    torch.manual_seed(0)
    layer, half = nn.Linear(*shape, bias=False), 2 ** (bits - 1)
    codes = torch.randint(-half, half, layer.weight.shape)
    codes[:, 1::32] = -half
    codes[0, 1::32], codes[0, 2::32] = half - 1, -half
    layer.weight.data = codes * 2.0 ** torch.randint(-1, 2, (shape[1], 1))
    x = torch.randint(-20, 20, (1, shape[0])).float()
    expected = layer(x)
    assert torch.equal(tenun.torch.quantize(layer.to("tenun"), bits)(x.to("tenun")).cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_one_row_of_a_half_type_is_rounded_only_at_the_end(dtype):
    torch.manual_seed(0)
    layer, x = nn.Linear(256, 128), (torch.randint(-255, 256, (1, 256)) / 64).to(dtype)
    weight = rounded(layer.weight, 8)
    expected = nn.functional.linear(x.float(), weight, layer.bias.to(dtype).float())
    tenun.torch.quantize(layer, 8).to("tenun", dtype)
    assert (layer(x.to("tenun")).cpu() == expected.to(dtype)).float().mean() > 0.97
    part = nn.functional.linear(x.to("tenun"), layer.weight[64:]).cpu()
    torch.testing.assert_close(part, (x.float() @ weight[64:].to(dtype).float().t()).to(dtype))


@pytest.mark.parametrize("bits", [4, 8])
def test_tied_weights_are_held_once_and_no_floats_remain(bits):
    model = nn.Sequential(nn.Embedding(4096, 512), nn.Linear(512, 4096, bias=False))
    model[1].weight = model[0].weight
    torch.tenun.synchronize()
    before = torch.tenun.memory_allocated()
    tenun.torch.quantize(model.to("tenun"), bits)
    model(torch.tensor([7], device="tenun")).cpu()
    assert torch.tenun.memory_allocated() - before == 4096 * 512 * (bits + 0.5) / 8


def test_gradients_pass_through():
    ours, plain = pair(4)
    for model in (ours, plain):
        model(torch.tensor([1, 2]).to(model.hidden.bias.device)).square().mean().backward()
    torch.testing.assert_close(ours.hidden.bias.grad.cpu(), plain.hidden.bias.grad, rtol=1e-4, atol=1e-4)
    assert [name for name, _ in ours.named_parameters()] == ["hidden.bias", "head.bias"]


@pytest.mark.parametrize("bits", [4, 8])
def test_a_state_dict_is_that_of_the_plain_model_and_loses_nothing(bits):
    ours, plain = pair(bits)
    state = ours.state_dict()
    assert list(state) == list(plain.state_dict())
    assert state["head.weight"] is state["embedding.weight"]
    twin = tenun.torch.quantize(Tied().apply(lambda each: getattr(each, "reset_parameters", list)()), bits)
    twin.load_state_dict(state)
    for name, value in twin.state_dict().items():
        assert torch.equal(value, plain.state_dict()[name])
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*head.weight.*size mismatch for hidden.weight"):
        twin.load_state_dict({"hidden.weight": torch.zeros(2, 2)})


def test_loading_follows_hooks_and_assigned_types():
    layer = tenun.torch.quantize(nn.Linear(4, 4, bias=False).to("tenun"))
    layer.register_load_state_dict_pre_hook(lambda _, state, *rest: state.update(weight=state.pop("old")))
    weight = torch.eye(4, dtype=torch.float16, device="tenun")
    layer.load_state_dict({"old": weight}, assign=True)
    torch.testing.assert_close(copy.deepcopy(layer.weight), weight)


def test_an_embedding_that_rewrites_itself_is_left_alone():
    layer = tenun.torch.quantize(nn.Embedding(3, 8, max_norm=0.5).to("tenun"))
    assert layer(torch.tensor([1], device="tenun")).norm().item() == pytest.approx(0.5)


def test_a_whole_model_is_pickled_copied_and_moved():
    ours, plain = pair(4)
    torch.save(ours, file := io.BytesIO())
    assert file.tell() < 25_000
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in (loaded, copy.deepcopy(ours), copy.deepcopy(ours).cpu().to("tenun")):
        assert each.head.packed_weight is each.embedding.packed_weight
        assert_alike(each, plain)
    assert_alike(ours.double(), plain.double())


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_comes_back_from_the_meta_device(assign):
    ours, plain = pair(4)
    state = copy.deepcopy(ours.state_dict())
    ours.to("meta")
    (ours if assign else ours.to_empty(device="tenun")).load_state_dict(state, assign=assign)
    assert_alike(ours, plain)


@torch.no_grad()
def test_a_layer_follows_autocast_and_refuses_other_sizes():
    layer, _ = quantized_layer(64, 64, 8)
    with torch.autocast("tenun", torch.bfloat16):
        assert layer(torch.ones(64, device="tenun")).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="inner sizes 60 and 64 differ"):
        layer(torch.ones(1, 60, device="tenun"))


def test_a_compiled_model_is_one_graph():
    ours, plain = pair(8)
    ours.forward = torch.compile(ours.forward, backend="tenun", fullgraph=True)
    assert_alike(ours, plain)


@pytest.mark.parametrize("device", ["tenun", "cpu"])
@pytest.mark.parametrize(
    "write",
    [
        "layer.weight.add_(1)",
        "layer.weight[0] = 1",
        "layer.weight.copy_(torch.ones(4, 4))",
        "layer.weight.copy_(torch.ones(4, 4).to(device))",
        "layer.weight.data += 1",
        "layer.weight.data.zero_()",
        "layer.weight = torch.nn.Parameter(torch.ones(4, 4))",
        "layer.state_dict()['weight'].zero_()",
        "layer.weight.data = torch.ones(4, 4).to(device)",
    ],
)
def test_a_write_that_would_be_lost_is_refused(write, device):
    layer = tenun.torch.quantize(nn.Linear(4, 4).to(device))
    with pytest.raises(RuntimeError, match=r"cannot be changed in place|Inplace update|cannot compute on cpu"):
        exec(write, {"layer": layer, "torch": torch, "device": device})


def test_mistakes_leave_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(4, 4), nn.LazyLinear(3))
    with pytest.raises(ValueError, match="bits=8 or bits=4, not 3"):
        tenun.torch.quantize(model, 3)
    with pytest.raises(ValueError, match="'1' has no weight of floats"):
        tenun.torch.quantize(model)
    assert type(model[0]) is nn.Linear
    with pytest.raises(ValueError, match="already quantized to 8 bits"):
        tenun.torch.quantize(tenun.torch.quantize(model[0]), 4)


def test_the_sizes_of_a_models_weights_never_become_symbols(tmp_path):
    """The kernels for such a plan are many times slower."""
    program = """if True:
        import torch, tenun.torch
        for width, bits in [(64, 8), (128, 4), (192, 8), (256, 4)]:
            model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(5))).to("tenun")
            tenun.torch.quantize(model, bits).requires_grad_(False)(torch.ones(width).to("tenun")).cpu()
    """
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TENUN_DUMP": str(tmp_path)}, check=True)
    symbolic = [path.with_name("0-record.txt").read_text() for path in tmp_path.glob("*/guards.txt")]
    assert not any(" shr " in graph for graph in symbolic)
