"""The session's interface, control flow, and what a repeated run remembers."""

import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, assert_same, parse, peer, session

import tenun
import tenun.onnx

RNG = np.random.default_rng(0)
W = RNG.standard_normal((32, 32), np.float32) / 6
LAYER = """layer (float[batch,32] x) => (float[batch,32] y, int64[2] size) {
    product = MatMul(x, w)  y = Tanh(product)  size = Shape(y) }"""
# For sums of terms of about 1, which may cancel.
ATOL = 1e-6
ENDLESS = """endless (float x) => (float y) {
    y = Loop("", "", x) <body = turn (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go)  b = Identity(a) }> }"""


def floats(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def counted(name: str, action) -> int:
    before = tenun.stats()[name]
    action()
    return tenun.stats()[name] - before


def test_describes_a_model_as_the_peer_does(tmp_path):
    model = parse(LAYER.replace("float[batch,32] x", "float[batch,32] x, float[32,32] w, int8[?,3] unused"), w=W)
    model.producer_name, model.doc_string, model.model_version, model.domain = "maker", "naïve", 7, "example"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, tmp_path / "m.onnx")
    theirs = peer(model)
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), model.SerializeToString()):
        ours = tenun.onnx.InferenceSession(source, providers=["CPUExecutionProvider"])
        for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
            described = [[(a.name, a.type, a.shape) for a in getattr(each, method)()] for each in (ours, theirs)]
            assert described[0] == described[1]
        assert vars(ours.get_modelmeta()) == {
            key: getattr(theirs.get_modelmeta(), key) for key in vars(ours.get_modelmeta())
        }
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        tenun.onnx.InferenceSession(source, providers=[("CUDAExecutionProvider", {})])


def test_takes_any_layout_and_gives_arrays_of_their_own():
    layer, x = session(LAYER, w=W), floats(32, 3).T
    for feed in (x, x.tolist(), x.astype(">f4"), np.broadcast_to(x, (3, 32))):
        size, y = layer.run(["size", "y"], {"x": feed})
        assert_same([size, y], [np.int64([3, 32]), np.tanh(x @ W)], ATOL)
        size[:] = y[:] = 0
    assert layer.run(["y"], {"x": x[:0]})[0].shape == (0, 32)


def test_a_feed_replaces_an_initializer():
    model = parse(LAYER.replace("float[batch,32] x", "float[batch,32] x, float[32,32] w"), w=W)
    x = floats(20, 32)
    assert_agrees(model, {"x": x}, {"x": x, "w": W.T}, {"x": x, "w": -W}, {"x": x}, atol=ATOL)


def test_feeds_without_names_are_refused():
    with pytest.raises(TypeError, match="a dict from input names"):
        session(LAYER, w=W).run(None, [floats(20, 32)])


def test_imports_no_framework(tmp_path):
    onnx.save(parse(LAYER, w=W), tmp_path / "m.onnx")
    script = f"""
import sys, tenun.onnx
tenun.onnx.InferenceSession({str(tmp_path / "m.onnx")!r}).run(None, {{"x": [[0] * 32]}})
assert not {{"torch", "onnx", "onnxruntime", "google"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def save_large_layer(file, value: float, external: bool, columns: int = 1100) -> None:
    """Its weight is large enough to be mapped. A product packs it, and a slice reads it where it lies."""
    text = """large (float[n,2048] x) => (float[n,?] y, float[1,?] row) <int64[1] from = {7}, int64[1] to = {8}> {
        product = MatMul(x, w)  y = Add(product, b)  row = Slice(w, from, to) }"""
    model = parse(text, w=np.full((2048, columns), value, np.float32), b=np.full(columns, value, np.float32))
    file.with_name("weights").write_bytes(b"")
    onnx.save(model, file, save_as_external_data=external, location="weights")


@pytest.mark.parametrize("change", ["rewritten", "shrunk", "removed"])
@pytest.mark.parametrize("external", [False, True], ids=["embedded", "external"])
@pytest.mark.parametrize("temporary", ["there", "missing"])
def test_answers_with_the_model_that_it_loaded(tmp_path, monkeypatch, temporary, external, change):
    (tmp_path / "there").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / temporary))
    save_large_layer(tmp_path / "m.onnx", 1, external)
    used, unused = (tenun.onnx.InferenceSession(tmp_path / "m.onnx") for _ in range(2))
    used.run(None, {"x": np.ones((2, 2048), np.float32)})
    assert list((tmp_path / "there").iterdir()) == []

    save_large_layer(tmp_path / "m.onnx", 2, external, columns=8 if change == "shrunk" else 1100)
    if change == "removed":
        (tmp_path / "m.onnx").unlink()
        (tmp_path / "weights").unlink()
    for layer, rows in itertools.product([used, unused], [2, 1, 40]):
        y, row = layer.run(None, {"x": np.ones((rows, 2048), np.float32)})
        assert (y.shape, np.unique(y).tolist(), np.unique(row).tolist()) == ((rows, 1100), [2049], [1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_weight_that_has_been_packed_is_not_in_memory_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    save_large_layer(tmp_path / "m.onnx", 1, external=False, columns=4096)
    layer = tenun.onnx.InferenceSession(tmp_path / "m.onnx")
    layer.run(["y"], {"x": floats(40, 2048)})
    copy = Path("/proc/self/smaps").read_text().split(f"{tmp_path}/tenun-")[1]
    resident_bytes = 1024 * int(copy.split("Rss:")[1].split()[0])
    assert resident_bytes < (tmp_path / "m.onnx").stat().st_size / 4


def test_constants_are_computed_once_for_all_shapes():
    text = """scaled (float[batch,128] x) => (float[batch,128] y) {
        square = MatMul(w, w)  weight = Tanh(square)  y = MatMul(x, weight) }"""
    w = floats(128, 128) / 16
    scaled = session(text, w=w)
    for rows in (20, 30, 20):
        x = floats(rows, 128)
        assert_same(scaled.run(None, {"x": x}), [x @ np.tanh(w @ w)], 2 * ATOL)
    assert counted("kernels_launched", lambda: scaled.run(None, {"x": floats(40, 128)})) == 1
    assert counted("plans_built", lambda: scaled.run(None, {"x": floats(30, 128)})) == 0


def test_the_turns_of_a_loop_share_their_constants():
    text = """repeat (float[20,128] x) => (float[20,128] y) <int64 turns = {5}> {
        y = Loop(turns, "", x) <body = turn (int64 i, bool go, float[20,128] a) => (bool on, float[20,128] b) {
            on = Identity(go)  weight = Tanh(w)  b = MatMul(a, weight) }> }"""
    w, x = floats(128, 128) / 16, floats(20, 128)
    repeat, results = session(text, w=w), []
    # One kernel folds the weight, and at most one packs it.
    assert counted("kernels_launched", lambda: results.extend(repeat.run(None, {"x": x}))) <= 5 + 2
    assert_same(results, [x @ np.linalg.matrix_power(np.tanh(w), 5)], ATOL)


def test_a_batch_norm_adds_no_kernel_to_its_convolution():
    weights = {"w": floats(16, 16, 1, 1), **{name: floats(16) ** 2 for name in ("g", "b", "m", "v")}}
    text = "block (float[1,16,8,8] x) => (float[1,16,8,8] y) {{ c = Conv(x, w)  n = {}  y = Relu(n) }}"
    launches, feeds = [], {"x": floats(1, 16, 8, 8)}
    for middle in ("Identity(c)", "BatchNormalization(c, g, b, m, v)"):
        assert_agrees(parse(text.format(middle), **weights), feeds, atol=10 * ATOL)
        block = session(text.format(middle), **weights)
        block.run(None, feeds)
        launches.append(counted("kernels_launched", lambda block=block: block.run(None, feeds)))
    assert launches[0] == launches[1]


def test_a_replay_depends_on_the_feeds_that_chose_its_path():
    model = parse("""choose (float[6] x, bool flip, int64[2] shape) => (float[?,?] y) {
        chosen = If(flip) <then_branch = a () => (float[6] n) { n = Neg(x) },
                           else_branch = b () => (float[6] e) { e = Exp(x) }>
        one = Constant<value_ints = [1]>()  larger = Add(shape, one)  y = Reshape(chosen, larger) }""")
    cases = [(flip, shape) for flip in (True, False) for shape in ([1, 2], [2, 1])] * 2
    assert_agrees(model, *({"x": floats(6), "flip": np.array(flip), "shape": np.int64(shape)} for flip, shape in cases))


@pytest.mark.parametrize("size", [10, 20000])
def test_shapes_may_depend_on_data(size):
    model = parse("""pick (float[n] x) => (float[?] y, float[n] z) <float zero = {0}> {
        z = Sin(x)  chosen = Greater(z, zero)  places = NonZero(chosen)
        column = Transpose(places)  y = GatherND(z, column) }""")
    assert_agrees(model, *({"x": x} for x in (floats(size), floats(size), np.zeros(size, np.float32))))


@pytest.mark.parametrize("rows", [1, 64])
def test_a_loop_ends_when_its_data_says(rows):
    model = parse(
        """shrink (float[n,32] x, float limit) => (float[n,32] y, float[?] sizes) <bool yes = {1}> {
        y, sizes = Loop("", yes, x) <
          body = turn (int64 i, bool go, float[n,32] a) => (bool on, float[n,32] b, float size) {
            b = MatMul(a, w)  size = ReduceL2<keepdims = 0>(b)  on = Greater(size, limit) }> }""",
        w=W / 2,
    )
    for limit in (1e-2, 1e-4, 1e9):
        feeds = {"x": floats(rows, 32), "limit": np.array(limit, np.float32)}
        assert_agrees(model, feeds, atol=ATOL * min(limit, 1))


@pytest.mark.parametrize("turns", [0, 3, 9000])
def test_a_loop_may_take_any_number_of_turns(turns):
    model = parse("""count (int64[3] x, int64 turns) => (int64[3] y) {
        y = Loop(turns, "", x) <body = turn (int64 i, bool go, int64[3] a) => (bool on, int64[3] b) {
            on = Identity(go)  b = Add(a, i) }> }""")
    assert_agrees(model, *({"x": np.int64([start, 2, 3]), "turns": np.array(turns)} for start in (1, 5)))


def test_a_run_that_takes_several_plans_is_replayed_with_new_feeds():
    # A loop without a limit is unrolled, here past the depth of one plan.
    model = parse("""chain (int64[3] x) => (int64[3] y) <int64 last = {9000}, bool yes = {1}> {
        y = Loop("", yes, x) <body = turn (int64 i, bool go, int64[3] a) => (bool on, int64[3] b) {
            on = Less(i, last)  b = Add(a, x) }> }""")
    feeds = [{"x": np.int64([start, 2, 3])} for start in (1, 5, 9)]
    assert counted("plans_built", lambda: assert_agrees(model, *feeds)) > 1


def test_scans_along_any_axis_and_in_either_direction():
    model = parse("""sums (float[2] first, float[2,5] x) => (float[2] last, float[2,5] y) {
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                                  scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Add(a, b)  d = Mul(c, first) }> }""")
    assert_agrees(model, {"first": floats(2), "x": floats(2, 5)})


def test_a_loop_gathers_a_sequence_and_leaves_its_start_alone():
    model = parse("""grow (float[2] x, int64 turns) => (float[?,2] y, int64 length) {
        start = SequenceConstruct(x)
        all = Loop(turns, "", start) <body = turn (int64 i, bool go, seq(float[2]) a) => (bool on, seq(float[2]) b) {
            on = Identity(go)  last = SequenceAt(a, i)  next = Mul(last, x)  b = SequenceInsert(a, next) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)  length = SequenceLength(start) }""")
    assert_agrees(model, {"x": floats(2), "turns": np.array(4)})


def test_functions_pass_attributes_on_and_have_defaults():
    model = parse("""calls (float[4] x) => (float[4] y) { a = own.Outer<tilt = 0.5>(x)  y = own.Inner(a) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Outer <tilt> (x) => (y) { y = own.Inner<slope: float = @tilt>(x) }
        <domain: "own", opset_import: ["": 21]>
        Inner <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""")
    y = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32([-8, -1, 0, 2])})[0]
    assert y.tolist() == [-1, -0.125, 0, 2]


def test_nodes_may_stand_in_any_order():
    model = parse(LAYER, w=W)
    model.graph.node.reverse()
    assert_agrees(model, {"x": floats(2, 32)}, atol=ATOL)


def test_each_run_draws_anew_and_a_seed_repeats_in_each_session():
    text = "noise () => (float[4000] y) {{ y = RandomNormal<shape = [4000], mean = 3.0, scale = 2.0{}>() }}"
    draws = [
        each.run(None, {})[0]
        for each in [session(text.format(", seed = 1.0"))] * 2 + [session(text.format(", seed = 1.0"))]
    ]
    assert not np.array_equal(draws[0], draws[1])
    np.testing.assert_array_equal(draws[0], draws[2])
    assert (draws[1].mean(), draws[1].std()) == pytest.approx((3, 2), abs=0.15)
    assert not np.array_equal(*(session(text.format("")).run(None, {})[0] for _ in range(2)))


def test_threads_share_sessions():
    sessions = [session(LAYER, w=W), session(LAYER, w=-W)]
    feeds = [floats(1 + turn % 3, 32) for turn in range(200)]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda turn: sessions[turn % 2].run(["y"], {"x": feeds[turn]})[0], range(len(feeds)))
    assert_same(list(results), [np.tanh(x @ W) * (-1) ** turn for turn, x in enumerate(feeds)], ATOL)


@pytest.mark.parametrize("limit", ['""', "turns"])
def test_another_thread_can_end_a_run(limit):
    text = ENDLESS.replace('Loop(""', f"Loop({limit}")
    options, endless = tenun.onnx.RunOptions(), session(text, turns=np.array(10**15))
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(RuntimeError, match="terminated"):
        endless.run(None, {"x": 1.0}, options)


@pytest.mark.skipif(os.environ["TENUN_DEVICE"] != "cpu", reason="a driver has threads of its own")
def test_one_thread_does_all_the_work_and_lets_python_run_meanwhile():
    options = tenun.onnx.SessionOptions()
    options.intra_op_num_threads = 1
    model = parse("cube (float[1500,1500] x) => (float[1500,1500] y) { s = MatMul(x, x)  y = MatMul(s, x) }")
    cube, feeds = tenun.onnx.InferenceSession(model.SerializeToString(), options), {"x": floats(1500, 1500)}
    cube.run(None, feeds)
    own, everyone = time.thread_time(), time.process_time()
    cube.run(None, feeds)
    assert time.thread_time() - own > 0.8 * (time.process_time() - everyone)

    with ThreadPoolExecutor(1) as pool:
        running, naps = pool.submit(cube.run, None, feeds), 0
        while not running.done():
            time.sleep(0.0005)
            naps += 1
    assert naps > 5


def test_names_never_reach_generated_code(tmp_path):
    model = parse(LAYER, w=W)
    name = 'MARKED"); } /* %s {} \\ \n'
    model.graph.name = model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = name
    onnx.save(model, tmp_path / "m.onnx")
    script = "import sys, tenun.onnx; tenun.onnx.InferenceSession(sys.argv[1]).run(None, {'x': [[0] * 32] * 9})"
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "m.onnx"],
        env=os.environ | {"TENUN_DUMP": str(tmp_path / "dump")},
        check=True,
    )
    dumped = [file for file in (tmp_path / "dump").rglob("*") if file.is_file()]
    assert any(file.parent.name == "kernels" for file in dumped)
    assert not any(b"MARKED" in file.read_bytes() for file in dumped)
