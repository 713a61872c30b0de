"""Uses ONNX Runtime as its libraries do. It takes a folder of models, and whether to hide the real package."""

import importlib.machinery
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

folder, is_hidden = Path(sys.argv[1]), sys.argv[2] == "hidden"
if is_hidden:
    find_spec = importlib.machinery.PathFinder.find_spec
    importlib.machinery.PathFinder.find_spec = lambda name, *rest: (
        None if name == "onnxruntime" else find_spec(name, *rest)
    )

import onnxruntime  # noqa: E402


class Session(onnxruntime.InferenceSession):
    def __init__(self, path, **keywords):
        super().__init__(path, **keywords)
        self._session = self._options = self.path = path

    def __reduce__(self):
        return Session, (self.path,)


x = np.float32([[1, 2], [3, 4]])
session = pickle.loads(pickle.dumps(Session(folder / "product.onnx", disabled_optimizers=["ConstantFolding"])))
session.set_providers(["CPUExecutionProvider"])
assert session._providers == onnxruntime.get_available_providers() == list(session._provider_options)
np.testing.assert_array_equal(session.run(None, {"x": x})[0], 2 * x)
assert "onnxruntime.capi.onnxruntime_validation" not in sys.modules, "it was loaded without need"

onnxruntime.set_default_logger_severity(4)
onnxruntime.disable_telemetry_events()
assert (onnxruntime.__version__.startswith("1."), onnxruntime.get_device()) == (True, "CPU")
errors = onnxruntime.capi.onnxruntime_pybind11_state
with pytest.raises(errors.InvalidArgument, match="float64") as raised:
    session.run(None, {"x": np.float64(x)})
assert isinstance(pickle.loads(pickle.dumps(raised.value)), ValueError)
with pytest.raises(errors.NoSuchFile):
    Session(folder / "absent.onnx")

if is_hidden:
    with pytest.raises(errors.Fail, match="'Det'"):
        Session(folder / "determinant.onnx")
    with pytest.raises(ModuleNotFoundError):
        import onnxruntime.quantization
else:
    from onnxruntime import quantization

    assert Session(folder / "determinant.onnx").run(None, {"x": x}) == [pytest.approx(-2)]
    quantization.quantize_dynamic(folder / "product.onnx", folder / "quantized.onnx")
    np.testing.assert_allclose(Session(folder / "quantized.onnx").run(None, {"x": x})[0], 2 * x, atol=0.02)
