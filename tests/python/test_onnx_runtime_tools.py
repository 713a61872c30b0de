"""A small network still runs after each of ONNX Runtime's tools has rewritten it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import Dice, parse, peer
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import tenun.onnx

DICE = Dice(0)
FEEDS = {"x": DICE.floats(2, 3, 8, 8)}
NETWORK = parse(
    """g (float[2, 3, 8, 8] x) => (float[2, 10] y) <int64[3] steps = {2, 16, 16}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)
        b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = 2>(b, grouped)
        d = Sigmoid(c)
        e = Mul(c, d)
        f = Add(e, b)
        g = LeakyRelu(f)
        h = Concat<axis = 1>(g, b)
        i = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(h)
        j = Reshape(i, steps)
        k = MatMul(j, mixing)
        l = Softmax(k)
        m = Flatten(l)
        y = Gemm<transB = 1>(m, head)
    }""",
    stem=DICE.floats(8, 3, 3, 3) / 4,
    bias=DICE.floats(8),
    grouped=DICE.floats(8, 4, 3, 3) / 6,
    mixing=DICE.floats(16, 16) / 4,
    head=DICE.floats(10, 256),
)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [FEEDS]

    def get_next(self):
        return self.left.pop() if self.left else None


def static(form, activations, weights, **options):
    types = {"activation_type": activations, "weight_type": weights}
    return lambda source, to: quantization.quantize_static(source, to, Samples(), form, **types, **options)


def optimised(source, to):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(to)
    onnxruntime.InferenceSession(source, options)


# A reduced range keeps the peer's sums of pairs from saturating.
TOOLS = {
    "nothing": lambda source, to: to.write_bytes(source.read_bytes()),
    "qdq": static(QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, per_channel=True, reduce_range=True),
    "qdq-unsigned": static(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
    "qoperator": static(QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, per_channel=True, reduce_range=True),
    "dynamic": lambda source, to: quantization.quantize_dynamic(source, to, weight_type=QuantType.QUInt8),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_quantised_and_then_optimised(tool, tmp_path):
    source, first, second = (tmp_path / f"{name}.onnx" for name in ("source", "first", "second"))
    onnx.save(NETWORK, source)
    TOOLS[tool](source, first)
    optimised(first, second)
    # The peer's optimised results stray from its own plain ones by half of the quantisation noise.
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(first, plain).run(None, FEEDS)[0]
    noise = np.linalg.norm(expected - peer(source).run(None, FEEDS)[0])
    for path in (first, second):
        assert np.linalg.norm(tenun.onnx.InferenceSession(path).run(None, FEEDS)[0] - expected) < noise / 4 + 1e-4
