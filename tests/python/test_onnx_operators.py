"""Seeded mixtures of the attributes that the published cases try only one at a time, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import SEEDS, Dice, assert_agrees, assert_same, single

import tenun.onnx

RECIPES = []


def recipe(make):
    RECIPES.append(make)
    return make


@recipe
def convolution(d: Dice):
    axes, groups = d.pick(1, 2, 3), d.pick(1, 1, 2)
    x, w = d.floats(2, 2 * groups, *d.ints(5, 8, axes)), d.floats(3 * groups, 2, *d.ints(1, 3, axes))
    return single("Conv", [x, w, d.pick(None, d.floats(3 * groups))], group=groups, **d.windows(axes, 3))


@recipe
def transposed_convolution(d: Dice):
    axes, groups = d.pick(1, 2), d.pick(1, 2)
    x, w = d.floats(2, 2 * groups, *d.ints(4, 6, axes)), d.floats(2 * groups, 3, *d.ints(3, 4, axes))
    options = d.windows(axes, 2)
    options["output_padding"] = [d.ints(0, stride - 1, 1)[0] for stride in options["strides"]]
    if "pads" not in options and d.pick(False, True):
        options["output_shape"] = [
            size * stride - 1 for size, stride in zip(x.shape[2:], options["strides"], strict=True)
        ]
    return single("ConvTranspose", [x, w, d.floats(3 * groups)], group=groups, **options)


@recipe
def pooling(d: Dice):
    axes = d.pick(1, 2, 3)
    options = {"kernel_shape": d.ints(3, 4, axes), **d.windows(axes, 2)}
    options["ceil_mode"] = d.pick(0, 1) if "pads" in options else 0
    x = d.floats(2, 2, *d.ints(7, 10, axes))
    if d.pick(False, True):
        return single("MaxPool", [x], outputs=2, storage_order=d.pick(0, 1), **options)
    return single("AveragePool", [x], count_include_pad=d.pick(0, 1), **options)


@recipe
def slicing(d: Dice):
    ends = [d.pick(end, end, -(2**63), 2**31) for end in d.ints(-8, 8, 2)]
    steps = [d.pick(1, 2, -1, -3, 2**40) for _ in range(2)]
    return single("Slice", [d.floats(5, 3, 6), d.ints(-8, 8, 2), ends, d.pick([0, 2], [-1, 1]), steps])


@recipe
def padding(d: Dice):
    mode = d.pick("constant", "edge", "reflect", "wrap")
    pads = d.ints(-1 if mode != "wrap" else 0, 3, 4)
    return single("Pad", [d.floats(2, 6, 7), pads, np.float32(1.5), [1, -1]], mode=mode)


@recipe
def resizing(d: Dice):
    options = {
        "mode": d.pick("nearest", "linear", "cubic"),
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "coordinate_transformation_mode": d.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
    }
    x = d.floats(1, 2, 2 * d.pick(2, 3, 5), 8)
    if d.pick(False, True):
        return single("Resize", [x, None, None, [1, 2, *d.ints(2, 20, 2)]], **options)
    return single("Resize", [x, None, np.float32([1, 1, d.pick(0.5, 1.5, 2, 3), d.pick(0.25, 1, 2.5)])], **options)


@recipe
def early_resizing(d: Dice):
    scales = np.float32([1, 1, d.pick(0.6, 1.5, 2), d.pick(0.5, 3)])
    return single("Resize", [d.floats(1, 2, 5, 6), scales], opset=10, mode=d.pick("nearest", "linear"))


@recipe
def recurrence(d: Dice):
    name, gates, functions = d.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.pick("forward", "reverse", "bidirectional")
    sides = 2 if direction == "bidirectional" else 1
    options = {"direction": direction, "hidden_size": 4, **d.pick({}, {"clip": 0.7})}
    options |= {"GRU": {"linear_before_reset": d.pick(0, 1)}, "LSTM": {"input_forget": d.pick(0, 1)}}.get(name, {})
    if name != "RNN" and d.pick(False, True):
        names = ["HardSigmoid", "Softsign", "Tanh"][:functions] * sides
        options |= {"activations": names, "activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
    inputs = [d.floats(5, 3, 2), d.floats(sides, gates * 4, 2), d.floats(sides, gates * 4, 4) / 2]
    inputs += [
        d.floats(sides, gates * 8),
        d.pick(None, np.int32([5, 1, 3]), np.int32([2, 0, 5])),
        d.floats(sides, 3, 4),
    ]
    if name == "LSTM":
        inputs += [d.floats(sides, 3, 4), d.pick(None, d.floats(sides, 12))]
    return single(name, inputs, outputs=3 if name == "LSTM" else 2, **options)


@recipe
def attention(d: Dice):
    past = d.pick([None, None], [d.floats(2, 2, 3, 8), d.floats(2, 2, 3, 8)])
    keys = 4 if past[0] is None else 7
    mask = d.pick(None, d.floats(4, keys), (d.floats(2, 1, 4, keys) > 0) | (np.arange(keys) == 0))
    inputs = [d.floats(2, 4, 4, 8), d.floats(2, 2, 4, 8), d.floats(2, 2, 4, 8), mask, *past]
    outputs = 1 if past[0] is None else 3
    return single("Attention", inputs, outputs, opset=23, fed=6, is_causal=d.pick(0, 1), softcap=d.pick(0.0, 2.0))


@recipe
def einsum(d: Dice):
    equation, *shapes = d.pick(
        ("ab,bc,cd->da", (2, 3), (3, 4), (4, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("iij,jb", (3, 3, 2), (2, 4)),
        ("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
        ("i,j,i,k->kj", (3,), (2,), (3,), (4,)),
    )
    return single("Einsum", [d.floats(*shape) for shape in shapes], fed=2, equation=equation)


@recipe
def integer_products(d: Dice):
    kind = d.pick(np.uint8, np.int8)
    x, w = d.codes(np.uint8, 1, 4, 6, 6), d.codes(kind, 6, 2, 3, 3)
    if d.pick(False, True):
        return single("MatMulInteger", [x, d.codes(kind, 6, 20), np.uint8(7), d.codes(kind, 20)])
    scales = 2.0 ** -np.float32(d.ints(5, 8, 6))
    inputs = [x, np.float32(0.5), np.uint8(9), w, scales, np.full(6, 3, kind), np.float32(1), np.uint8(100)]
    return single("QLinearConv", [*inputs, np.int32(d.ints(-99, 99, 6))], group=2, **d.windows(2, 2))


@recipe
def detection(d: Dice):
    corners = np.abs(d.floats(2, 30, 2)) * 3
    boxes = np.concatenate([corners, corners + np.abs(d.floats(2, 30, 2)) * 5], 2)
    if d.pick(False, True):
        limits = [np.int64([d.pick(3, 50)]), np.float32([0.3]), np.float32([-0.5])]
        return single("NonMaxSuppression", [boxes, d.floats(2, 3, 30), *limits], fed=2, center_point_box=d.pick(0, 1))
    options = {
        "sampling_ratio": d.pick(0, 2),
        "coordinate_transformation_mode": d.pick("half_pixel", "output_half_pixel"),
    }
    inputs = [d.floats(2, 3, 9, 8), boxes[0], d.ints(0, 1, 30)]
    return single("RoiAlign", inputs, fed=3, output_height=2, output_width=3, spatial_scale=0.75, **options)


@recipe
def early_softmax(d: Dice):
    return single(d.pick("Softmax", "LogSoftmax", "Hardmax"), [d.floats(2, 3, 4)], opset=11, axis=d.pick(0, 1, -1))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", RECIPES, ids=lambda make: make.__name__)
def test_agrees_with_the_peer(make, seed):
    # Terms of about 1 may cancel. In resizing, the rounding of a position also moves the weights.
    assert_agrees(*make(Dice(seed)), atol=5e-6 if make in (resizing, detection) else 2e-6)


@pytest.mark.parametrize("length", [7, 600, 1031, 2062, 16000])
def test_long_fourier_transforms_are_split(length):
    x = Dice(length).floats(2, length, 2)
    model, feeds = single("DFT", [x])
    expected = np.fft.fft(x[..., 0] + 1j * x[..., 1].astype(np.float64))
    actual = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(actual, [np.stack([expected.real, expected.imag], -1).astype(np.float32)], 3e-6 * np.linalg.norm(x[0]))


def test_the_index_of_a_maximum_never_lies_in_the_padding():
    model, feeds = single("MaxPool", [np.zeros((1, 1, 3), np.uint8)], outputs=2, kernel_shape=[2], pads=[1, 1])
    assert tenun.onnx.InferenceSession(model.SerializeToString()).run(["y1"], feeds)[0].tolist() == [[[0, 0, 1, 2]]]


def test_aligned_corners_at_a_fractional_size_follow_pytorch_and_are_otherwise_refused():
    image = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model, feeds = single("Resize", [image, None, np.float32([1, 1, 0.5, 1.5])], **options)
    with pytest.raises(RuntimeError, match="runtimes disagree"):
        tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
    model.producer_name = "pytorch"
    assert_agrees(model, feeds)


@pytest.mark.parametrize("size", [9, 12, 2**31 - 1])
def test_a_local_norm_may_reach_past_all_channels(size):
    x = Dice(size).floats(5, 5, 5, 5)
    model, feeds = single("LRN", [x], size=size, alpha=float(size))
    actual = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(actual, [x / (1 + np.square(x).sum(1, keepdims=True)) ** 0.75])


def test_the_mean_of_integers_does_not_wrap_around():
    assert_agrees(*single("ReduceMean", [np.full(4, 2**30, np.int32)]))
