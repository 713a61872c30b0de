"""A model with open dimensions is traced once for them, and gives at each size what a trace for that size gives."""

import re
import subprocess
import sys
import zlib

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, assert_same, parse, published_arrays, published_cases

import tenun
import tenun.onnx

RNG = np.random.default_rng(0)
CASES = [case for case in published_cases() if not re.search("bernoulli|random", case.name)]
CONVOLUTIONAL = """net (float[1,3,h,w] x) => (float[1,8,a,b] y, float[1,8] mean) {
    c1 = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1)  r1 = Relu(c1)
    c2 = Conv<pads=[1,1,1,1]>(r1, w2)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c2)
    y = Conv<pads=[1,1,1,1], group=8>(p, w3)  g = GlobalAveragePool(y)  mean = Flatten(g) }"""


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def convolutional():
    return parse(CONVOLUTIONAL, w1=floats(8, 3, 3, 3) / 5, w2=floats(8, 8, 3, 3) / 8, w3=floats(8, 1, 3, 3) / 3)


def session_for(model, arrays, *, is_open):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    weights = {tensor.name for tensor in model.graph.initializer}
    for value, array in zip((value for value in model.graph.input if value.name not in weights), arrays, strict=True):
        for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
            dim.Clear()
            if not is_open:
                dim.dim_value = size
    return tenun.onnx.InferenceSession(model.SerializeToString())


def outcome(session, arrays):
    try:
        return session.run(None, {arg.name: x for arg, x in zip(session.get_inputs(), arrays, strict=True)})
    except (RuntimeError, IndexError, ValueError) as error:
        return str(error)


def lengthened(array, size):
    """One longer in each dimension of this size."""
    for axis in np.flatnonzero(np.array(array.shape) == size):
        array = np.take(array, np.arange(size + 1) % size, axis)
    return array


@pytest.mark.parametrize("case", CASES[::4], ids=lambda case: case.name)
def test_a_published_model_at_a_second_size(case):
    model = onnx.load(case / "model.onnx")
    try:
        first = published_arrays(case, "input")
        general = session_for(model, first, is_open=True)
    except RuntimeError as error:
        pytest.skip(str(error))
    sizes = sorted({size for array in first for size in array.shape if size > 1}) or [2]
    size = sizes[zlib.crc32(case.name.encode()) % len(sizes)]
    for arrays in (first, [lengthened(array, size) for array in first]):
        actual, expected = outcome(general, arrays), outcome(session_for(model, arrays, is_open=False), arrays)
        if isinstance(expected, str) or isinstance(actual, str):
            assert actual == expected
        else:
            assert_same(actual, expected, 1e-6)


def test_arithmetic_on_shapes_follows_the_sizes():
    model = parse("""m (float[n,t] x) => (float[a,b] y, int64[c] steps, int64[1] count) {
        one = Constant<value_ints=[1]>()  two = Constant<value_ints=[2]>()  zero = Constant<value_ints=[0]>()
        s = Shape(x)  t = Slice(s, one, two)  half = Div(t, two)  even = Mul(half, two)
        cut = Slice(x, zero, even, one)  rest = Constant<value_ints=[-1]>()  to = Concat<axis=0>(rest, half)
        y = Reshape(cut, to)  z = Squeeze(zero)  o = Squeeze(one)  h = Squeeze(half)  steps = Range(z, h, o)
        count = ReduceProd(s) }""")
    assert_agrees(model, *({"x": floats(n, t)} for n, t in [(3, 8), (3, 9), (5, 12), (2, 2), (1, 7), (4, 3), (3, 8)]))


def test_sizes_that_depend_on_data_are_followed_too():
    model = parse("""m (float[n] x) => (float[k] y) {
        zero = Constant<value_float=0.0>()  chosen = Greater(x, zero)  places = NonZero(chosen)
        rows = Transpose(places)  picked = GatherND(x, rows)  y = Sqrt(picked) }""")
    feeds = [floats(20), floats(20), -np.ones(20, np.float32), floats(31), np.array([-1, 4, -1], np.float32), floats(9)]
    assert_agrees(model, *({"x": x} for x in feeds), atol=1e-6)


def test_an_error_names_the_sizes_of_its_own_call():
    model = parse("m (float[n] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    session = tenun.onnx.InferenceSession(model.SerializeToString())
    session.run(None, {"x": floats(9), "i": np.array([0, 8])})
    with pytest.raises(Exception, match="for size 5"):
        session.run(None, {"x": floats(5), "i": np.array([0, 8])})


def test_other_image_sizes_compile_nothing_also_in_a_new_process(tmp_path, monkeypatch):
    assert_agrees(convolutional(), *({"x": floats(1, 3, 30 + n, 61 - 3 * n)} for n in range(6)), atol=1e-5)
    onnx.save(convolutional(), tmp_path / "m.onnx")
    monkeypatch.setenv("TENUN_CACHE_DIR", str(tmp_path / "cache"))
    program = """
import sys, numpy, tenun.onnx
session = tenun.onnx.InferenceSession(sys.argv[1])
for size in sys.argv[2:]:
    session.run(None, {"x": numpy.ones((1, 3, *map(int, size.split("x"))), "float32")})
print(tenun.stats()["kernels_compiled"])
"""

    def compiled(*sizes):
        return int(subprocess.check_output([sys.executable, "-c", program, tmp_path / "m.onnx", *sizes]))

    assert compiled("90x120", "101x97", "127x135", "82x110", "115x88") > 0
    assert compiled("96x128", "111x93", "85x131", "124x102") == 0
