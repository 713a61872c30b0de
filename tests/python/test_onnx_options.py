"""ONNX Runtime's options, and the models that go to it."""

import json
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse, peer, single

import tenun
import tenun.onnx
from tenun.onnx import InferenceSession, OrtValue, RunOptions, SessionOptions

X = np.float32([[1, 2], [3, 4]])
SHIFT = parse("shift (float[n,2] x) => (float[n,2] y) { y = Add(x, w) }", w=np.float32([1, 1])).SerializeToString()
DETERMINANT = parse("m (float[2,2] x) => (float y) { y = Det(x) }").SerializeToString()
# Tenun loads it, and refuses its first run.
UNPOOL, UNPOOL_FEEDS = single(
    "MaxUnpool",
    [X[None, None], np.int64([[[[5, 7], [13, 15]]]]), np.int64([1, 1, 5, 5])],
    kernel_shape=[2, 2],
    strides=[2, 2],
)


@pytest.fixture
def fallback(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "warn")


def runs_elsewhere() -> int:
    return tenun.stats()["fallbacks"].get("onnxruntime.run", 0)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_the_options_have_all_of_onnx_runtimes_members_and_defaults(name):
    ours, theirs = getattr(tenun.onnx, name)(), getattr(onnxruntime, name)()
    for member in (member for member in dir(theirs) if not member.startswith("_")):
        mine, right = getattr(ours, member), getattr(theirs, member)
        assert callable(mine) if callable(right) else mine == getattr(right, "value", right), member


def test_idle_entries_are_kept_and_others_refused():
    options = SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    session = InferenceSession(SHIFT, options)
    options.add_session_config_entry("ep.context_enable", "1")
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="no configuration entry"):
        session.get_session_options().get_session_config_entry("ep.context_enable")
    options.use_deterministic_compute = True
    with pytest.raises(RuntimeError, match=r"option 'use_deterministic_compute', the .* 'ep\.context_enable'$"):
        InferenceSession(SHIFT, options)
    with pytest.raises(RuntimeError, match="not support the configuration entry 'other'"):
        RunOptions().add_run_config_entry("other", "1")


def test_a_dimension_can_be_fixed_and_a_load_cancelled():
    options = SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    session = InferenceSession(SHIFT, options)
    assert [port.shape for port in session.get_inputs() + session.get_outputs()] == [[2, 2], [2, 2]]
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X + 1)
    with pytest.raises(ValueError, match=r"shape \[2,2\]\) was given"):
        session.run(None, {"x": X[:1]})
    options.set_load_cancellation_flag(True)
    with pytest.raises(RuntimeError, match="cancelled"):
        InferenceSession(SHIFT, options)


def test_a_profile_has_each_run_also_of_another_thread(tmp_path):
    session = InferenceSession(SHIFT, SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p")))
    answers = queue.Queue()
    for feeds, problem in [({"x": X}, ""), ({"x": X}, ""), ({}, "was not given")]:
        session.run_async(None, feeds, lambda *answer: answers.put(answer), "mine")
        results, user_data, error = answers.get(timeout=60)
        assert (len(results), user_data, problem in error, bool(error)) == (not problem, "mine", True, bool(problem))
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())] == ["model_run"] * 2


def test_a_seed_repeats_the_draws_of_new_sessions(monkeypatch):
    monkeypatch.setattr(tenun.onnx._environment, "session_seed", None)
    model = parse("m () => (float[4] y) { y = RandomNormal<shape = [4]>() }").SerializeToString()

    def draw(seed):
        tenun.onnx.set_seed(seed)
        return InferenceSession(model).run(None, {})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_an_unsupported_model_goes_to_onnx_runtime(fallback):
    before = runs_elsewhere()
    with pytest.warns(UserWarning, match="runs on ONNX Runtime.*the operator 'Det'"):
        session = InferenceSession(DETERMINANT, providers=tenun.onnx.get_available_providers())
    assert (session.get_providers(), session.get_modelmeta().graph_name) == (["CPUExecutionProvider"], "m")
    assert session.get_inputs() == [tenun.onnx.NodeArg("x", "tensor(float)", [2, 2])]
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert (binding.copy_outputs_to_cpu(), runs_elsewhere() - before) == ([pytest.approx(-2)], 1)


def test_unsupported_options_take_effect_there(fallback, tmp_path):
    options = SessionOptions(optimized_model_filepath=str(tmp_path / "m.ort"))
    options.graph_optimization_level = tenun.onnx.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_initializer("w", OrtValue.ortvalue_from_numpy(np.float32([5, 5])))
    with pytest.warns(UserWarning, match="'optimized_model_filepath', the option 'add_initializer'"):
        np.testing.assert_array_equal(InferenceSession(SHIFT, options).run(None, {"x": X})[0], X + 5)
    with pytest.warns(UserWarning, match="the ORT format"):
        assert InferenceSession((tmp_path / "m.ort").read_bytes()).get_outputs()[0].name == "y"


def test_a_refused_run_goes_there_unless_the_file_has_changed(fallback, tmp_path):
    onnx.save(UNPOOL, tmp_path / "m.onnx")
    first, second = InferenceSession(tmp_path / "m.onnx"), InferenceSession(tmp_path / "m.onnx")
    with pytest.warns(UserWarning, match="'output_shape'"):
        np.testing.assert_array_equal(first.run(None, UNPOOL_FEEDS), peer(UNPOOL).run(None, UNPOOL_FEEDS))
    onnx.save(onnx.compose.add_prefix(UNPOOL, "other", rename_inputs=False), tmp_path / "m.onnx")
    with pytest.raises(RuntimeError, match="'output_shape'"):
        second.run(None, UNPOOL_FEEDS)


def test_a_run_there_can_be_terminated(fallback):
    text = """m (float[2,2] x) => (float y) { d = Det(x)  y = Loop(turns, yes, d) <body = b (int64 i, bool c, float s)
        => (bool again, float t) { again = Identity(c)  t = Sin(s) }> }"""
    with pytest.warns(UserWarning):
        session = InferenceSession(parse(text, turns=np.array(10**15), yes=np.array(True)).SerializeToString())
    options = RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Exception, match="terminate"):
        session.run(None, {"x": X}, options)


def test_a_mistake_stays_tenuns_error(fallback):
    model, _ = single("MatMul", [X, X])
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session, before = InferenceSession(model.SerializeToString()), tenun.stats()["fallbacks"]
    with pytest.raises(RuntimeError, match="the MatMul node"):
        session.run(None, {"x0": np.ones((2, 3), "f4")})
    with pytest.raises(RuntimeError, match="not support the operator 'Absent'"):
        InferenceSession(single("Absent", [X])[0].SerializeToString())
    assert (session.get_providers()[0], tenun.stats()["fallbacks"]) == ("TenunExecutionProvider", before)


@pytest.mark.parametrize(("policy", "message"), [("error", "operator 'Det'"), ("no", "can be warn or error")])
def test_the_fallback_can_be_forbidden(monkeypatch, policy, message):
    monkeypatch.setenv("TENUN_FALLBACK", policy)
    with pytest.raises(RuntimeError, match=message):
        InferenceSession(DETERMINANT)
