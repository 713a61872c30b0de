"""The test models of the onnx package."""

import re

import onnx
import pytest
from onnx import numpy_helper
from onnx_models import assert_same, published_arrays, published_cases

import tenun.onnx

REFUSED = re.compile(
    "adagrad|adam|(test|nesterov)_momentum|gradient_of|ai_onnx_ml|deform_conv|e8m0|flexattention(?!.*expanded)|image_decoder|melweight|tfidf"
    "|downsample_scales_(linear|cubic)_align_corners|test_det_|maxunpool_export_with_output_shape|training_dropout(?!_zero)"
)
CASES = [case for case in published_cases() if not re.search("bernoulli|random", case.name)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gives_the_published_result(case):
    def run(model: onnx.ModelProto, feeds: list) -> list:
        session = tenun.onnx.InferenceSession(model.SerializeToString())
        return session.run(None, {arg.name: x for arg, x in zip(session.get_inputs(), feeds, strict=True)})

    model, inputs = onnx.load(case / "model.onnx"), published_arrays(case, "input")
    if REFUSED.search(case.name):
        with pytest.raises(RuntimeError, match=r"not support"):
            run(model, inputs)
        return
    expected = published_arrays(case, "output")
    tolerance = 1e-4 if all(y.dtype.itemsize >= 4 for y in expected) else 1e-2
    assert_same(run(model, inputs), expected, tolerance)

    # As weights, the same inputs are decoded from the file and folded.
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    model.graph.initializer.extend(map(numpy_helper.from_array, inputs, names))
    assert_same(run(model, []), expected, tolerance)
