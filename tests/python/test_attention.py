"""Attention as one kernel, against its definition in float64."""

import os
import subprocess
import sys
import textwrap
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, sample
from layer_checks import FLOATS, TOLERANCES, randn

attention = F.scaled_dot_product_attention


def definition(query, key, value, attn_mask=None, is_causal=False, scale=None, kept=1.0, **_):
    key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + (attn_mask if attn_mask.is_floating_point() else attn_mask.double().log())
    if is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -inf)
    sees_nothing = (scores == -inf).all(-1, keepdim=True)
    return (scores.masked_fill(sees_nothing, 0).softmax(-1) * ~sees_nothing * kept) @ value


def results(function, tensors, move, wanted=(0, 1, 2), apart=True, **options):
    tensors = [move(x.detach()).requires_grad_(place in wanted) for place, x in enumerate(tensors)]
    output = function(*tensors, **options)
    if apart:
        output.cpu()  # Or both passes are in one graph, where small ones may share their scores.
    weights = move((randn(*output.shape) * 4).round() / 4).to(output.dtype)
    gradients = torch.autograd.grad(output, [tensors[place] for place in wanted], weights) if wanted else ()
    return [x.detach().cpu().double() for x in (output, *gradients)]


def in_float64(x):
    return x.double() if x.is_floating_point() else x


def assert_is_attention(*tensors, kept=1.0, **options):
    tolerance = TOLERANCES[tensors[0].dtype]
    ours = results(attention, tensors, lambda x: x.to("tenun"), **options)
    for actual, expected in zip(ours, results(definition, tensors, in_float64, kept=kept, **options), strict=True):
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=2 * tolerance)


def operands(queries, keys, depth=20, width=12, heads=2, group=1, dtype=torch.float32):
    return (
        randn(2, queries, heads * group, depth, dtype=dtype).transpose(1, 2),
        randn(2, heads, keys, depth, 1, dtype=dtype)[..., 0],
        randn(2, heads, width, keys, dtype=dtype).mT,
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 150, 64, 64), (3, 70, 7, 130), (67, 300), (290, 131, 80, 33)])
def test_odd_sizes(sizes, causal):
    assert_is_attention(*operands(*sizes), is_causal=causal)


@pytest.mark.parametrize("depth", [16, 64])
def test_both_passes_in_one_graph(depth):
    assert_is_attention(*operands(70, 70, depth), is_causal=True, apart=False)


@pytest.mark.parametrize("queries", [1, 2, 70])
def test_grouped_heads(queries):
    assert_is_attention(*operands(queries, 90, group=3), enable_gqa=True, is_causal=queries > 1, scale=-0.3)


@pytest.mark.parametrize("mask_heads", [1, 6])
def test_one_query_of_grouped_heads_under_a_mask(mask_heads):
    query, key, value = randn(2, 6, 1, 20), randn(2, 2, 90, 20), randn(2, 2, 90, 24)
    assert_is_attention(query, key, value, randn(2, mask_heads, 1, 90) > -0.5, enable_gqa=True)
    assert_is_attention(query, key, value, randn(mask_heads, 1, 90), enable_gqa=True)


def test_keys_and_values_with_different_heads():
    query, key, value = operands(20, 30, group=2)
    assert_is_attention(query, key, value[:1, :1], enable_gqa=True)


@pytest.mark.parametrize("queries", [2, 75])
@pytest.mark.parametrize("shape", [(2, 1, 1, -1), (2, 1, -1, -1), (-1, 1)])
def test_masks(queries, shape):
    seen = randn(*(size if size > 0 else (queries, 140)[place - len(shape)] for place, size in enumerate(shape))) > -0.5
    seen[0] = False
    seen[1, ..., : seen.shape[-1] // 2] = False  # A whole block of keys.
    assert_is_attention(*operands(queries, 140), seen)
    assert_is_attention(*operands(queries, 140), randn(*seen.shape).masked_fill(~seen, -inf), is_causal=True)


@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (0, 2), (0, 1, 2, 3)])
def test_some_gradients(wanted):
    assert_is_attention(*operands(70, 70), randn(2, 70, 70), is_causal=True, wanted=wanted)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("queries", [1, 70])
def test_each_floating_type(dtype, queries):
    assert_is_attention(*operands(queries, 100, 32, 24, dtype=dtype), is_causal=queries > 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_sequence_long_enough_for_a_gpu_to_fuse_it(dtype):
    assert_is_attention(*operands(2100, 2050, 16, 8, heads=1, dtype=dtype), randn(1, 2050) > -2, is_causal=True)


def test_scores_that_keep_growing():
    query, key, value = operands(40, 200)
    assert_is_attention(query, key, value, torch.arange(200.0).expand(40, -1) - 100)


@pytest.mark.parametrize("queries", [2, 70])
def test_dropout_draws_what_dropout_of_the_weights_does(queries):
    torch.manual_seed(1)
    kept = F.dropout(torch.ones(2, 4, queries, 90, device="tenun"), 0.3).cpu().double()
    torch.manual_seed(1)
    assert_is_attention(*operands(queries, 90, group=2), kept=kept, dropout_p=0.3, enable_gqa=True)


def test_dropout_keeps_its_draws_in_a_gradient_that_is_differentiated_again():
    tensors = [x.to("tenun").requires_grad_() for x in operands(5, 6, group=2)]
    loss = attention(*tensors, (randn(5, 6) > -0.5).to("tenun"), dropout_p=0.4, enable_gqa=True).square().sum()
    plain = torch.autograd.grad(loss, tensors, retain_graph=True)
    for once, again in zip(plain, torch.autograd.grad(loss, tensors, create_graph=True), strict=True):
        torch.testing.assert_close(again.cpu(), once.cpu())


@pytest.mark.parametrize("special", [nan, inf, -inf])
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("queries", [3, 200])
def test_special_values_spread_as_in_the_definition_also_from_hidden_keys(queries, place, special):
    tensors = [x.clone() for x in operands(queries, 200)]
    tensors[place][1, 0, -1 if place else 2, 3] = special

    def plain(query, key, value, is_causal):
        scores = query @ key.mT * 20**-0.5
        # As the gradient of the softmax has it, a hidden score's gradient is a product with zero.
        hidden = torch.ones(queries, 200, dtype=torch.bool).triu(1)
        scores.data.masked_fill_(hidden, -inf)
        return torch._safe_softmax(scores, -1) @ value

    ours = results(attention, tensors, lambda x: x.to("tenun"), is_causal=True)
    for actual, expected in zip(ours, results(plain, tensors, in_float64, is_causal=True), strict=True):
        assert torch.equal(actual.isfinite(), expected.isfinite())
        torch.testing.assert_close(actual.nan_to_num(0, 0, 0), expected.nan_to_num(0, 0, 0), rtol=1e-4, atol=1e-4)


def test_lengths_that_keep_changing():
    for keys in (5, 17, 30, 63, 64, 65, 100, 131):
        assert_is_attention(*operands(1, keys, group=3), enable_gqa=True, wanted=())
        assert_is_attention(*operands(keys, keys), randn(2, 1, keys, keys), is_causal=True)


def run_script(body, **variables):
    source = "import torch, tenun.torch\nattention = torch.nn.functional.scaled_dot_product_attention\n"
    command = [sys.executable, "-c", source + textwrap.dedent(body)]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


PEAK = """
    def megabytes(key):
        return int(next(line for line in open("/proc/self/status") if line.startswith(key)).split()[1]) // 1024
    x = torch.randn(3, 1, 2, 8192, 16).to("tenun").requires_grad_()
    seen = (torch.arange(8192) < 8000).to("tenun")
    count = torch.arange(7, device="tenun")  # No later node is like the first, so only the hard cap cuts.
    for _ in range({pending}):
        count.neg()
    open("/proc/self/clear_refs", "w").write("5")
    before = megabytes("VmRSS")
    (attention(*x, is_causal=True) + attention(*x, seen[None], dropout_p=0.1)).sum().backward()
    x.grad.sum().item()
    print(megabytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("pending", [0, 65_536 - 30], ids=["alone", "where the graph is full"])
def test_the_scores_of_8k_tokens_are_never_stored(pending):
    assert int(run_script(PEAK.format(pending=pending), TENUN_DEVICE="cpu")) < 128  # As much as a Bool for each.


def test_check_mode_raises_no_alarm():
    body = """
        for dtype in torch.float32, torch.bfloat16:
            x = torch.randn(3, 2, 2, 150, 16).to("tenun", dtype).requires_grad_()
            y = attention(*x, is_causal=True)
            y.square().sum().backward()
            x.grad.cpu()
    """
    run_script(body, TENUN_CHECK="1")


@pytest.mark.parametrize("causal", [False, True])
def test_the_cpus_fused_operator(causal):
    def attend(query, key, value, mask):
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        output, log_sum_exp = fused(query, key, value, is_causal=causal, attn_mask=mask)
        return output, log_sum_exp, torch.tensor(output.stride() + log_sum_exp.stride(), device=query.device)

    shapes = [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)]
    tensors = [sample(*shape, dtype=torch.float64, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)]
    mask = sample(3, 5, dtype=torch.float64)
    mask[1] = -torch.inf
    assert_matches_cpu(attend, *tensors, mask)
