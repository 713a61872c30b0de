"""Where a model in float16 or bfloat16 is rounded, and where it is not."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import assert_agrees, assert_same, parse, session

X = np.float16([[400, 1, -2, 3, 0, 5, -1, 2]])
NUMBERS = {"two": np.float16(2), "epsilon": np.float16(1e-5), "gain": np.ones(8, np.float16)}


@pytest.mark.parametrize("start", ["mean = ReduceMean<axes = [-1]>(x)  c = Sub(x, mean)", "c = Identity(x)"])
def test_a_norm_that_is_spelled_out_survives_an_outlier(start):
    text = f"""norm (float16[1,8] x) => (float16[1,8] y) {{ {start}
        squares = Pow(c, two)  variance = ReduceMean<axes = [-1]>(squares)  padded = Add(variance, epsilon)
        deviation = Sqrt(padded)  normal = Div(c, deviation)  y = Mul(normal, gain) }}"""
    assert_agrees(parse(text, 14, **NUMBERS), {"x": X})


@pytest.mark.parametrize(
    "between",
    [
        "t = Identity(s)",
        "u = Transpose(s)  t = Transpose(u)",
        "a, b = Split<axis = 1, num_outputs = 2>(s)  t = Concat<axis = 1>(a, b)",
        "u = Concat<axis = 0>(x, s)  t = Gather(u, second)",
        "t = GatherElements<axis = 1>(s, places)",
        "t = ScatterElements<axis = 1>(x, places, s)",
        "never = Less(x, x)  t = Where(never, x, s)",
        "t = Dropout(s)",
        "t = MatMul(s, identity)",
        "t = BatchNormalization<epsilon = 0.0>(s, gain, zeros, zeros, gain)",
        "t = own.Same(s)",
    ],
)
def test_an_operator_passes_on_what_float16_cannot_hold(between):
    text = f"""root (float16[1,8] x) => (float16[1,8] y) {{ s = Mul(x, x)  {between}  y = Sqrt(t) }}
        <domain: "own", opset_import: ["": 21]> Same (x) => (y) {{ y = Abs(x) }}"""
    weights = {"second": np.int64([1]), "places": np.arange(8)[None], "identity": np.eye(8, dtype=np.float16)}
    root = session(text, **weights, **NUMBERS, zeros=np.zeros(8, np.float16))
    assert_same(root.run(None, {"x": X}), [abs(X)])


def test_a_norm_takes_an_unrounded_input():
    text = "norm (float16[1,8] x) => (float16[1,8] y) { s = Mul(x, x)  y = LayerNormalization(s, gain) }"
    squares = X.astype(np.float64) ** 2
    expected = (squares - squares.mean()) / squares.std()
    assert_same(session(text, **NUMBERS).run(None, {"x": X}), [expected.astype(np.float16)])


@pytest.mark.parametrize(
    ("name", "number", "dtype"), [("float16", 10, np.float16), ("bfloat16", 16, ml_dtypes.bfloat16)]
)
def test_casts_and_outputs_round(name, number, dtype):
    text = f"""sums ({name} x, {name} small) => ({name} sum, {name} kept, float wide, {name} cast, {name} branched) {{
        sum = Add(x, small)  kept = Sub(sum, x)  wide = Cast<to = 1>(sum)
        rounded = Cast<to = {number}>(sum)  cast = Sub(rounded, x)
        positive = Less(small, x)
        chosen = If(positive) <then_branch = a () => ({name} more) {{ more = Add(x, small) }},
                               else_branch = b () => ({name} less) {{ less = Sub(x, small) }}>
        branched = Sub(chosen, x) }}"""
    results = session(text).run(None, {"x": np.array(1, dtype), "small": np.array(2**-13, dtype)})
    assert [float(y) for y in results] == [1, 2**-13, 1 + 2**-13, 0, 0]


def test_a_model_can_still_catch_an_overflow():
    text = """guard (float16[1,8] x) => (float16[1,8] y, uint16[1,8] bits) {
        s = Mul(x, x)  overflows = IsInf(s)  y = Where(overflows, x, s)  bits = BitCast<to = 4>(s) }"""
    squares = np.float16([[np.inf, 1, 4, 9, 0, 25, 1, 4]])
    assert_same(session(text, 26).run(None, {"x": X}), [np.where(np.isinf(squares), X, squares), squares.view("u2")])
