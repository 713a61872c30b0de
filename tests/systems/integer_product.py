"""Multiplies matrices of bytes as an ONNX model."""

import numpy as np
import onnx.parser

import tenun.onnx

TEXT = """<ir_version: 8, opset_import: ["" : 17]>
g (int8[96,256] a, int8[256,128] b) => (int32[96,128] y) { y = MatMulInteger(a, b) }"""

random = np.random.default_rng(0)
a, b = (random.integers(-128, 128, shape, dtype=np.int8) for shape in [(96, 256), (256, 128)])
session = tenun.onnx.InferenceSession(onnx.parser.parse_model(TEXT).SerializeToString())
np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a.astype(np.int32) @ b)
