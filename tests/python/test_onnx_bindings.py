"""`OrtValue` and `IOBinding`, each program also on ONNX Runtime."""

import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx_models import Dice, assert_same, parse
from onnx_models import session as session_of

import tenun.onnx

MODEL = parse("""g (float[n] x, float[m] past) => (float[n] y, float[k] present) {
    y = Add(x, x)
    present = Concat<axis = 0>(past, y)
}""").SerializeToString()
EMPTY = np.zeros(0, np.float32)


def on_device(array):
    return tenun.onnx.OrtValue.ortvalue_from_numpy(array, "cuda", 0)


def run_on_device(session, **feeds):
    binding = session.io_binding()
    for name, feed in feeds.items():
        bind = binding.bind_cpu_input if isinstance(feed, np.ndarray) else binding.bind_ortvalue_input
        bind(name, feed)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    session.run_with_iobinding(binding)
    return binding.get_outputs()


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


def test_mistakes_with_values_on_the_device_are_named():
    session = tenun.onnx.InferenceSession(MODEL)
    for wrong in (np.int32([1]), np.float32([[1]])):
        with pytest.raises(ValueError, match=r"the input 'x' \(tensor\(float\) of shape \[n\]\) was given"):
            session.run(None, {"x": on_device(wrong), "past": EMPTY})
    value = on_device(np.float32([1, 2]))
    address = value.data_ptr()
    with pytest.raises(ValueError, match=r"of shape \[2\] cannot be bound as float32 of shape \[1\]"):
        session.io_binding().bind_input("x", "cuda", 0, np.float32, [1], address)
    del value
    with pytest.raises(ValueError, match="an OrtValue that still exists"):
        session.io_binding().bind_input("x", "cpu", 0, np.float32, [2], address)


def test_a_value_is_bound_by_its_address(runtime):
    device = "cpu" if runtime is onnxruntime else "cuda"
    x, y = (runtime.OrtValue.ortvalue_from_numpy(np.float32([1, 2]), device, 0) for _ in range(2))
    session = runtime.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("past", EMPTY)
    binding.bind_output("y", y.device_name(), 0, np.float32, y.shape(), y.data_ptr())
    binding.bind_output("present")
    session.run_with_iobinding(binding)
    x.update_inplace(np.float32([3, 4]))
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == [device, "cpu"]
    assert y.numpy().tolist() == binding.copy_outputs_to_cpu()[1].tolist() == [6, 8]


def test_results_on_the_device_outlive_their_feeds_and_their_session():
    x = np.arange(100_000, dtype=np.float32)
    text = "g (float[n] x) => (float[n] y, float[m] z) { y = Identity(x)  z = Identity(w) }"
    session = tenun.onnx.InferenceSession(parse(text, w=-x).SerializeToString())
    y, z = run_on_device(session, x=x)
    expected = x.copy()
    x[:] = 0
    del session
    assert_same([y.numpy(), z.numpy()], [expected, -expected])
    assert y.tensor_size_in_bytes() == expected.nbytes


def test_values_on_the_device_feed_a_session_in_any_layout():
    turn = session_of("g (float[a,b] x) => (float[b,a] y) { t = Transpose(x)  y = Neg(t) }")
    add = session_of("g (float[a,b] x) => (float[a,b] y) { y = CumSum(x, axis) }", axis=np.int64(0))
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    for feed, elements in [(on_device(x), x), (run_on_device(turn, x=x)[0], -x.T), (x, x)] * 2:
        assert_same([run_on_device(add, x=feed)[0].numpy()], [elements.cumsum(0)])


def test_a_value_on_the_device_chooses_the_path():
    reshape = session_of("g (float[6] x, int64[2] shape) => (float[a,b] y) { y = Reshape(x, shape) }")
    for shape in ([2, 3], [3, 2], [2, 3], [1, 6]):
        assert run_on_device(reshape, x=np.zeros(6, np.float32), shape=on_device(np.int64(shape)))[0].shape() == shape


def test_a_narrow_type_stays_on_the_device():
    x = np.int8([-8, 7, 1]).astype(ml_dtypes.int4)
    copy = session_of("g (int4[3] x) => (int4[3] y) { y = Identity(x) }")
    (y,) = run_on_device(copy, x=run_on_device(copy, x=on_device(x))[0])
    assert (y.numpy().dtype, y.numpy().tolist()) == (x.dtype, [-8, 7, 1])


@pytest.mark.filterwarnings("ignore:a model runs on ONNX Runtime")
def test_values_on_the_device_feed_a_model_that_falls_back(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "warn")
    negate = session_of("g (float[1,2,2] x) => (float[1,2,2] y) { y = Neg(x) }")
    determinant = session_of("g (float[1,2,2] x) => (float[1] y) { y = Det(x) }")
    (y,) = run_on_device(determinant, x=run_on_device(negate, x=np.float32([[[2, 0], [0, 3]]]))[0])
    assert (y.device_name(), y.numpy().tolist()) == ("cuda", [6])
    assert tenun.onnx.InferenceSession(MODEL).run(["y"], {"x": y, "past": EMPTY})[0].tolist() == [12]


def test_attention_writes_a_cache_that_is_both_its_past_and_its_present():
    text = """g (float[1,s,32] q, float[1,s,16] k, float[1,s,16] v, float[1,2,p,8] keys, float[1,2,p,8] values,
                 int32[1] last, int32[1] total)
        => (float[1,s,32] y, float[1,2,t,8] new_keys, float[1,2,t,8] new_values) {
        y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            q, k, v, keys, values, last, total)
    }"""
    model = parse(text)
    model.opset_import.add(domain="com.microsoft", version=1)

    def decode(runtime, device):
        dice, session = Dice(0), runtime.InferenceSession(model.SerializeToString())
        binding = session.io_binding()
        for name in ("keys", "values"):
            cache = runtime.OrtValue.ortvalue_from_numpy(np.zeros((1, 2, 12, 8), np.float32), device, 0)
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(f"new_{name}", cache)
        results = []
        for steps, total in [(3, 3), (1, 4), (1, 5), (1, 6)]:
            feeds = {"q": dice.floats(1, steps, 32), "k": dice.floats(1, steps, 16), "v": dice.floats(1, steps, 16)}
            feeds |= {"last": np.int32([total - 1]), "total": np.int32([total])}
            for name, feed in feeds.items():
                binding.bind_cpu_input(name, feed)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            results += [result.copy() for result in binding.copy_outputs_to_cpu()]
        return results

    for device in ("cpu", "cuda"):
        assert_same(decode(tenun.onnx, device), decode(onnxruntime, "cpu"), atol=1e-6)


DECODING = """
import sys
import numpy as np
import tenun.onnx

session = tenun.onnx.InferenceSession(sys.stdin.buffer.read())
binding = session.io_binding()
past = tenun.onnx.OrtValue.ortvalue_from_shape_and_type([100_000], np.float32, sys.argv[1])
for step in range(4):
    binding.bind_cpu_input("x", np.float32([step, step]))
    binding.bind_ortvalue_input("past", past)
    binding.bind_output("y")
    binding.bind_output("present", sys.argv[1])
    session.run_with_iobinding(binding)
    past = binding.get_outputs()[1]
assert past.numpy()[-8:].tolist() == [0, 0, 2, 2, 4, 4, 6, 6]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs PoCL")
@pytest.mark.parametrize(("device", "transfers"), [("cuda", [1, 1]), ("cpu", [4, 4])])
def test_a_cache_on_the_device_is_transferred_once_each_way(device, transfers, tmp_path):
    log = tmp_path / "commands.log"
    variables = {"TENUN_DEVICE": "opencl", "OCL_ICD_VENDORS": "pocl.icd"}
    variables |= {"POCL_TRACING": "text", "POCL_TRACING_OPT": str(log)}
    subprocess.run([sys.executable, "-c", DECODING, device], input=MODEL, env=os.environ | variables, check=True)
    # The driver's own log has each transfer, and only the cache has between 400,000 and 400,099 bytes.
    commands = re.findall(r"(write|read)_buffer \| complete .*size=4000\d\d\b", log.read_text())
    assert [commands.count("write"), commands.count("read")] == transfers
