"""Products of bytes are exact at the ends of their types, with any zero points, also where they are dequantized."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_same, parse, single

import tenun.onnx

TYPES = list(itertools.product([np.uint8, np.int8], repeat=2))


def extremes(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.choice([limits.min, limits.max, limits.max, 0, 1], shape).astype(dtype)


def run(model, feeds):
    return tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(("rows", "depth", "fed"), [(1, 64, 1), (30, 37, 1), (7, 300, 4)])
def test_matmuls(left, right, rows, depth, fed):
    rng = np.random.default_rng(depth)
    a, b = extremes(rng, left, 2, rows, depth), extremes(rng, right, depth, 70)
    for a_zero, b_zero in [(left(0), right(0)), (extremes(rng, left, 2, rows, 1), extremes(rng, right, 70))]:
        expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
        assert_same(run(*single("MatMulInteger", [a, b, a_zero, b_zero], fed=fed)), [expected])


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(("channels", "groups", "fed"), [(3, 1, 1), (8, 1, 4), (8, 2, 1)])
def test_convolutions_pad_with_the_zero_point(left, right, channels, groups, fed):
    rng = np.random.default_rng(channels)
    x, w = extremes(rng, left, 2, channels, 6, 7), extremes(rng, right, 20, channels // groups, 3, 3)
    x_zero, w_zero = left(93), extremes(rng, right, 20)
    options = {"pads": [1, 2, 0, 1], "strides": [1, 2], "group": groups}
    centred = [x.astype(np.float64) - x_zero, w.astype(np.float64) - w_zero.reshape(-1, 1, 1, 1)]
    model, feeds = single("Conv", centred, **options)
    expected = ReferenceEvaluator(model).run(None, feeds)[0].astype(np.int32)
    assert_same(run(*single("ConvInteger", [x, w, x_zero, w_zero], fed=fed, **options)), [expected])


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(
    ("product", "x_shape", "w_shape", "axis"),
    [
        ("Conv<pads = [1, 1, 1, 1]>(x, w, bias)", (2, 8, 5, 5), (24, 8, 3, 3), 0),
        ("Conv(x, w)", (2, 24, 5, 5), (24, 24, 1, 1), 1),  # The scales cannot leave this sum.
        ("MatMul(x, w)", (2, 9, 32), (32, 24), 1),
        ("MatMul(x, w)", (9, 24), (24, 24), 0),  # Nor this one.
        ("Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(x, w, bias)", (32, 9), (24, 32), 0),
    ],
)
def test_dequantized_factors(left, right, product, x_shape, w_shape, axis):
    rng = np.random.default_rng(0)
    text = f"""g ({np.dtype(left).name}[{",".join(map(str, x_shape))}] codes) => (y) {{
        x = DequantizeLinear(codes, x_scale, x_zero)
        w = DequantizeLinear<axis = {axis}>(w_codes, w_scale, w_zero)
        y = {product}
    }}"""
    # With powers of two as scales, floats are exact too.
    scales = {"x_scale": np.float32(0.25), "w_scale": 2 ** rng.integers(-1, 1, 24).astype(np.float32)}
    weights = {"x_zero": left(17), "w_codes": extremes(rng, right, *w_shape), "w_zero": extremes(rng, right, 24)}
    model = parse(text, bias=np.arange(24, dtype=np.float32), **scales, **weights)
    feeds = {"codes": extremes(rng, left, *x_shape)}
    assert_same(run(model, feeds), ReferenceEvaluator(model).run(None, feeds))
