"""`OrtValue` and `IOBinding`, each program also on ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import parse

import tenun.onnx

MODEL = parse("""g (float[n] x, float[m] past) => (float[n] y, float[k] present) {
    y = Add(x, x)
    present = Concat<axis = 0>(past, y)
}""").SerializeToString()
EMPTY = np.zeros(0, np.float32)


@pytest.fixture(params=[tenun.onnx, onnxruntime], ids=lambda module: module.__name__)
def runtime(request):
    return request.param


def test_values_describe_themselves_and_feed_runs(runtime):
    value = runtime.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))
    description = value.shape(), value.data_type(), value.element_type(), value.device_name()
    assert description == ([2], "tensor(float)", 1, "cpu")
    value.update_inplace(np.float32([3, 4]))
    session = runtime.InferenceSession(MODEL)
    assert session.run(["y"], {"x": value, "past": EMPTY})[0].tolist() == [6, 8]
    assert session.run_with_ort_values(["present"], {"x": value, "past": value})[0].numpy().tolist() == [3, 4, 6, 8]


def test_an_output_becomes_the_next_input(runtime):
    session, x = runtime.InferenceSession(MODEL), np.zeros(1, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [1], x.ctypes.data)
    binding.bind_cpu_input("past", EMPTY)
    for step in range(3):
        x[0] = step
        binding.bind_output("present")
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("past", binding.get_outputs()[0])
    assert binding.copy_outputs_to_cpu()[0].tolist() == [0, 2, 4]


def test_outputs_go_where_they_are_bound(runtime):
    session, present = runtime.InferenceSession(MODEL), np.zeros(2, np.float32)
    y = runtime.OrtValue.ortvalue_from_shape_and_type([2], np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x := np.float32([1, 2]))
    binding.bind_cpu_input("past", EMPTY)
    binding.bind_output("present", "cpu", 0, np.float32, [2], present.ctypes.data)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert present.tolist() == y.numpy().tolist() == (2 * x).tolist()


def test_values_on_a_device_are_copies():
    zeros = np.zeros(2, np.float32)
    keys, values = (tenun.onnx.OrtValue.ortvalue_from_numpy(zeros, "cuda", 0) for _ in range(2))
    keys.update_inplace(np.float32([1, 2]))
    assert values.numpy().tolist() == zeros.tolist() == [0, 0]


def test_mistakes_are_named():
    session = tenun.onnx.InferenceSession(MODEL)
    binding = session.io_binding()
    for name in ("x", "past"):
        binding.bind_cpu_input(name, np.float32([1, 2]))
    with pytest.raises(ValueError, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", tenun.onnx.OrtValue.ortvalue_from_shape_and_type([3], 1))
    with pytest.raises(ValueError, match=r"'y', a tensor\(float\) of shape \[3\], cannot hold float32 of shape \[2\]"):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="not on 'cuda'"):
        binding.bind_input("x", "cuda", 0, np.float32, [1], 4096)
