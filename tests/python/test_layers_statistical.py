"""Normalisations, softmax and losses."""

from functools import partial
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from device_checks import assert_matches_cpu, sample
from layer_checks import FLOATS, assert_agrees, assert_refused, assert_same_strides, randn
from torch import nn

REDUCTIONS = ["none", "mean", "sum"]


def perturbed(module):
    """Parameters and statistics away from the zeros and ones that would hide a mistake."""
    for number, tensor in enumerate(module.state_dict().values()):
        if tensor.is_floating_point():
            tensor += randn(number + 1, *tensor.shape)[0].abs() / 2
    return module


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.BatchNorm1d(3), (5, 3)),
        (nn.BatchNorm2d(3, eps=0.1, momentum=0.3), (2, 3, 4, 5)),
        (nn.BatchNorm2d(3, affine=False, momentum=None), (2, 3, 1, 3)),
        (nn.BatchNorm3d(2, track_running_stats=False), (2, 2, 2, 3, 2)),
    ],
)
def test_batch_norm(norm, shape, training):
    assert_agrees(perturbed(norm).train(training), randn(*shape))


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.LayerNorm(7), (2, 3, 7)),
        (nn.LayerNorm((3, 4), eps=0.5, bias=False), (3, 4)),
        (nn.LayerNorm(5, elementwise_affine=False), (3, 5)),
        (nn.LayerNorm(5), (0, 5)),
        (nn.GroupNorm(2, 6), (2, 6, 3, 2)),
        (nn.GroupNorm(1, 4, affine=False), (3, 4)),
        (nn.GroupNorm(3, 3), (1, 3, 5)),
    ],
)
def test_layer_and_group_norm(norm, shape):
    assert_agrees(perturbed(norm), randn(*shape))


NORMS = [partial(nn.BatchNorm1d, 4), partial(nn.LayerNorm, 5), partial(nn.GroupNorm, 2, 4)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("norm", NORMS)
def test_norms_in_each_floating_type(norm, dtype):
    # Beside half parameters PyTorch saves rounded statistics, so the gradients are not those of float32.
    assert_agrees(perturbed(norm(dtype=dtype)), randn(3, 4, 5, dtype=dtype), order=0 if dtype.itemsize == 2 else 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("norm", NORMS)
def test_half_input_beside_single_parameters(norm, dtype):
    assert_agrees(perturbed(norm()), randn(3, 4, 5, dtype=dtype))


@pytest.mark.parametrize("norm", NORMS)
def test_variance_does_not_cancel(norm):
    x = randn(3, 4, 5) + 1000
    expected = norm(dtype=torch.float64)(x.double())
    torch.testing.assert_close(norm().to("tenun")(x.to("tenun")).cpu().double(), expected, rtol=0, atol=1e-3)


def test_channels_last_stays_so():
    image = randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last)
    assert_same_strides(lambda x: F.batch_norm(x, None, None, training=True), image)
    assert_same_strides(lambda x: F.group_norm(x, 2), image)
    assert_agrees(perturbed(nn.GroupNorm(2, 4)), image)


def test_a_refused_batch_norm_keeps_its_statistics():
    norm = nn.BatchNorm1d(3).to("tenun")
    with pytest.raises(RuntimeError, match="type f64"):
        norm(randn(4, 3).double().to("tenun"))
    assert norm.running_mean.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("norm", "arguments", "message"),
    [
        (lambda x, w: F.layer_norm(x, (4,), w), [randn(2, 5), randn(4)], r"must end in the normalised shape \[4\]"),
        (lambda x, w: F.layer_norm(x, (5,), w), [randn(2, 5), randn(4)], r"weight is f32\[4\]"),
        (lambda x, w: F.layer_norm(x, (5,), w), [randn(2, 5), randn(5).double()], "type f32"),
        (lambda x: F.layer_norm(x, (5,)), [randn(2, 5).long()], "floating"),
    ],
)
def test_norms_refuse(norm, arguments, message):
    assert_refused(norm, *arguments, match=message)


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax, torch._safe_softmax])
class TestSoftmax:
    @pytest.mark.parametrize(("shape", "dim"), [((3, 7), -1), ((3, 4, 2), 1), ((), 0), ((0, 3), 1), ((3, 0), 1)])
    def test_shapes(self, function, shape, dim):
        assert_agrees(lambda x: function(x, dim), randn(*shape))

    @pytest.mark.parametrize("dtype", FLOATS)
    def test_types(self, function, dtype):
        assert_agrees(lambda x: function(x, 1), randn(3, 9, dtype=dtype))

    def test_extremes(self, function):
        x = torch.tensor([[1e4, 1e4 - 1, -1e4], [-inf, 0, 1], [-inf, -inf, -inf], [inf, 0, 1], [nan, 0, 1]])
        assert_agrees(lambda x: function(x, 1), x, order=0)

    def test_refusals(self, function):
        assert_refused(lambda x: function(x, 2), randn(2, 3), match="out of range")
        assert_refused(lambda x: function(x, 1), randn(2, 3).long(), match="floating")


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(4,), (6, 4), (0, 4), (2, 4, 3), (2, 4, 3, 2)])
def test_cross_entropy(shape, reduction):
    scores, weight = randn(*shape), randn(4).abs()
    target = (scores * randn(*shape, 1)[..., 0]).argmax(min(1, len(shape) - 1))
    assert_agrees(partial(F.cross_entropy, reduction=reduction), scores, target)

    def weighted(x, y):
        return F.cross_entropy(x, y, weight.to(x.device), ignore_index=1, reduction=reduction)

    assert_agrees(weighted, scores, target)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("target", [[-100, 1], [-100, -100]])
def test_an_ignored_target_hides_its_row(target, reduction):
    assert_agrees(partial(F.nll_loss, reduction=reduction), torch.tensor([[nan, -inf], [-1, -2]]), torch.tensor(target))


@pytest.mark.parametrize("bad", [3, -1, 2**32 + 1])
def test_a_target_out_of_range_is_an_error(bad):
    scores, target = randn(2, 3).to("tenun"), torch.tensor([1, bad]).to("tenun")
    with pytest.raises(IndexError, match="out of bounds"):
        F.nll_loss(scores, target)
    with pytest.raises(IndexError, match="out of bounds"):
        F.nll_loss(scores, target[None].expand(2, 2)[:, 1]).item()


REGRESSIONS = [
    F.mse_loss,
    F.smooth_l1_loss,
    partial(F.smooth_l1_loss, beta=0.3),
    F.huber_loss,
    partial(F.huber_loss, delta=0.3),
]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("loss", REGRESSIONS)
def test_regression_losses(loss, reduction):
    assert_agrees(partial(loss, reduction=reduction), randn(3, 5), randn(5, 3).t())
    assert_agrees(partial(loss, reduction=reduction), randn(0, 5), randn(0, 5))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_binary_cross_entropy(reduction):
    x, target, weight = torch.tensor([[0, 0.2, 1], [0.7, 1, 0]]), torch.tensor([[0, 1, 0.5], [0.1, 1, 1]]), randn(3)
    assert_agrees(lambda x: F.binary_cross_entropy(x, target.to(x.device), weight.to(x.device), reduction=reduction), x)


@pytest.mark.parametrize("bad", [1.5, -0.1, nan])
def test_binary_cross_entropy_needs_probabilities(bad):
    good = torch.tensor([0.5, 0.5])
    assert_refused(lambda x, y: F.binary_cross_entropy(x, y).item(), torch.tensor([0.5, bad]), good, match="0 and 1")


@pytest.mark.parametrize(
    ("loss", "arguments", "message"),
    [
        (F.nll_loss, [randn(2, 3), torch.tensor([0, 1], dtype=torch.int32)], "type i64"),
        (F.nll_loss, [randn(2, 3), torch.tensor([[0], [1]])], r"shape \[2\]"),
        (F.nll_loss, [randn(2, 3), torch.tensor([0, 1]), randn(2)], r"weight is f32\[2\]"),
        (partial(F.huber_loss, delta=0.0), [randn(3), randn(3)], "positive"),
        (partial(F.smooth_l1_loss, beta=-1.0), [randn(3), randn(3)], "negative"),
    ],
)
def test_losses_refuse(loss, arguments, message):
    assert_refused(loss, *arguments, match=message)


def test_margin_losses_pass_over_nan_and_count_a_repeated_target_twice():
    def losses(x, classes, lists):
        return F.multi_margin_loss(x, classes, p=2, reduction="none"), F.multilabel_margin_loss(x, lists)

    x = torch.tensor([[1, 0, nan, 2], [0.5, 3, 1, -1]], requires_grad=True)
    assert_matches_cpu(losses, x, torch.tensor([0, 2]), torch.tensor([[1, 1, -1, 2], [3, 0, 2, -1]]))


@pytest.mark.skipif(not hasattr(nn, "LinearCrossEntropyOptions"), reason="this PyTorch has no chunked loss")
def test_the_chunked_cross_entropy_of_half_types_is_summed_in_float32():
    def loss(x, weight, classes):
        return F.linear_cross_entropy(x, weight, classes, reduction="none", options=nn.LinearCrossEntropyOptions())

    assert_matches_cpu(loss, sample(8, 16).half(), sample(9, 16, seed=1).half(), torch.arange(8))
