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
ABSOLUTE_TOLERANCES = {
    # Their results were published with four decimals.
    "averagepool_2d_ceil_last_window_starts_on_pad|gridsample_bicubic$|roialign_aligned": 1e-4,
    # Terms that add up to a thousand cancel.
    "_dft|_stft": 1e-4,
    "": 2e-7,
}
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
    atol = next(tolerance for names, tolerance in ABSOLUTE_TOLERANCES.items() if re.search(names, case.name))
    assert_same(run(model, inputs), expected, atol)

    # As weights, the same inputs are decoded from the file and folded.
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    model.graph.initializer.extend(map(numpy_helper.from_array, inputs, names))
    assert_same(run(model, []), expected, atol)
