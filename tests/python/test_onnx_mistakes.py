"""Models, files and feeds that are refused."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_same, parse, session

import tenun.onnx

LAYER = "layer (float[batch,n] x) => (float[batch,4] y) { y = MatMul(x, w) }"
W = np.arange(12, dtype=np.float32).reshape(3, 4)
FUNCTION = '<domain: "own", opset_import: ["": 21, "own": 1]> F{} (x) => (y) {{ {} }}\n'
CALLER = "main (float x) => (float y) { y = own.F0(x) }\n"


def load(model: onnx.ModelProto) -> tenun.onnx.InferenceSession:
    return tenun.onnx.InferenceSession(model.SerializeToString())


def field(number: int, content: bytes) -> bytes:
    length, size = b"", len(content)
    while size >= 128:
        length, size = length + bytes([size % 128 + 128]), size // 128
    return bytes([number * 8 + 2]) + length + bytes([size]) + content


def save_external(folder: Path, **place: str) -> Path:
    model = parse(LAYER)
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=W.shape, data_location=1)
    for key, value in place.items():
        weight.external_data.add(key=key, value=value)
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_names_all_that_is_unsupported_at_once():
    text = """main (float x, bool c, string s) => (float y) {
        a = Frob(x)  b = own.Twist(a)  d = Relu<sideways = 1>(b)  e = own.F0(d)  f = Cast<to = 14>(e)
        y = If(c) <then_branch = t () => (float p) { p = Hidden(f) }, else_branch = u () => (float q) { q = Frob(f) }> }
    """
    with pytest.raises(RuntimeError, match="does not support") as caught:
        session(text + FUNCTION.format(0, "y = Deep(x)"))
    for name in ("'Frob'", "'own.Twist'", "'Hidden'", "'Deep'", "'sideways' of 'Relu'", "complex64", "tensor(string)"):
        assert str(caught.value).count(name) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float x) => (float y) { a = Add(x, y)  y = Neg(a) }", "cycle"),
        (
            """g (bool c) => (float y) { y = If(c) <then_branch = t () => (float p) { p = Neg(y) },
                                                    else_branch = u () => (float q) { q = Neg(y) }> }""",
            "cycle",
        ),
        ("g (float x) => (float y) { y = Neg(z) }", "'z' is used but never defined"),
        ("g (float x) => (float y) { y = Neg(x)  y = Abs(x) }", "'y' is defined twice"),
        ("g (float x) => (float y) { y = Neg(x, x) }", "takes at most 1"),
        (CALLER + FUNCTION.format(0, "y = own.F1(x)") + FUNCTION.format(1, "y = own.F0(x)"), "'F0' calls itself"),
        (CALLER + "".join(FUNCTION.format(n, f"y = own.F{n + 1}(x)") for n in range(500)), "more than 64 deep"),
        (
            CALLER + "".join(FUNCTION.format(n, f"a = own.F{n + 1}(x)  y = own.F{n + 1}(a)") for n in range(50)),
            "expand",
        ),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_refuses_a_malformed_graph(text, message):
    with pytest.raises(RuntimeError, match=message):
        session(text)


def test_refuses_a_later_opset():
    with pytest.raises(RuntimeError, match="opset 99"):
        session(LAYER, opset=99, w=W)


def test_refuses_each_truncation():
    model = parse(LAYER, w=W)
    del model.opset_import[1]
    content = model.SerializeToString()
    for size in range(len(content)):
        with pytest.raises(RuntimeError, match="truncated"):
            tenun.onnx.InferenceSession(content[:size])


def test_refuses_deep_nesting_and_countless_parts():
    graph = b""
    for _ in range(2000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(RuntimeError, match="more than 64 deep"):
        tenun.onnx.InferenceSession(field(7, graph))
    with pytest.raises(RuntimeError, match="more than 2097152 nodes"):
        tenun.onnx.InferenceSession(field(7, field(1, b"") * 2_200_000))


@pytest.mark.parametrize(
    ("dims", "message"),
    [([2**40, 2**40], r"2\^56"), ([-1, 4], "negative"), ([2**50], "but it has 48"), ([1] * 65, "64 dimensions")],
)
def test_refuses_a_weight_whose_size_is_wrong(dims, message):
    model = parse(LAYER, w=W)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(RuntimeError, match=f"the tensor 'w'.*{message}"):
        load(model)


def test_refuses_a_value_that_no_device_holds():
    huge = session("g (int64[2] s) => (float y) { a = ConstantOfShape(s)  y = ReduceSum<keepdims = 0>(a) }")
    with pytest.raises(MemoryError):
        huge.run(None, {"s": [2**25, 2**25]})
    with pytest.raises(RuntimeError, match=r"ConstantOfShape node 'a'.*2\^56"):
        huge.run(None, {"s": [2**40, 2**40]})
    assert huge.run(None, {"s": [2, 2]})[0] == 0


def test_reads_external_data_even_through_a_download_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    file = save_external(blobs, location="w.bin", offset="3", length="48")
    (blobs / "w.bin").write_bytes(b"abc" + W.tobytes() + b"d")
    snapshot.mkdir()
    for name in ("m.onnx", "w.bin"):
        (snapshot / name).symlink_to(blobs / name)
    for path in (file, snapshot / "m.onnx"):
        assert_same(tenun.onnx.InferenceSession(path).run(None, {"x": np.eye(3, dtype=np.float32)}), [W])
    with pytest.raises(RuntimeError, match="not from bytes"):
        tenun.onnx.InferenceSession(file.read_bytes())


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"location": "../model2/w.bin"}, "outside the model's folder"),
        ({"location": "inner/../../model2/w.bin"}, "outside the model's folder"),
        ({"location": "{}/model2/w.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "missing.bin"}, "cannot read"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "w.bin", "offset": "1", "length": "48"}, "past the end"),
        ({"location": "w.bin", "offset": "8", "length": str(2**64 - 1)}, "past the end"),
        ({"location": "w.bin", "offset": "-1"}, "is no size"),
        ({}, "no location"),
    ],
)
def test_refuses_bad_external_data(tmp_path, place, message):
    file = save_external(tmp_path / "model", **{key: value.format(tmp_path) for key, value in place.items()})
    (tmp_path / "model2").mkdir()
    for folder in ("model", "model2"):
        (tmp_path / folder / "w.bin").write_bytes(W.tobytes())
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "model2/w.bin")
    os.mkfifo(tmp_path / "model/pipe")
    with pytest.raises(RuntimeError, match=message):
        tenun.onnx.InferenceSession(file)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": np.zeros((2, 3))}, r"was given float64 of shape \[2, 3\]"),
        ({"x": np.zeros(3, np.float32)}, r"was given tensor\(float\) of shape \[3\]"),
        ({"x": np.zeros((2, 4), np.float32)}, r"was given tensor\(float\) of shape \[2,4\]"),
        ({"x": [[1], [2, 3]]}, "was given list"),
        ({"x": None}, "was given object"),
        ({}, "was not given"),
    ],
)
def test_tells_a_wrong_feed_what_is_expected(feeds, message):
    with pytest.raises(ValueError, match=r"'x' \(tensor\(float\) of shape \[batch,3\]\) " + message):
        session(LAYER.replace("n]", "3]"), w=W).run(None, feeds)


def test_names_the_inputs_and_outputs_that_there_are():
    with pytest.raises(ValueError, match=r"no input 'z'.*'x'.*float.*batch"):
        session(LAYER, w=W).run(None, {"z": W.T})
    with pytest.raises(ValueError, match=r"no output 'z'.*'y'"):
        session(LAYER, w=W).run(["z"], {"x": W.T})


def test_names_the_node_that_fails_and_goes_on():
    layer = session(LAYER, w=W)
    with pytest.raises(RuntimeError, match=r"the MatMul node 'y'.*f32\[3,4\] by f32\[3,4\]"):
        layer.run(None, {"x": W})
    assert_same(layer.run(None, {"x": W.T}), [W.T @ W])


def test_checks_indices_in_each_run():
    table = session("g (int64[2] i) => (float[2,4] y) { y = Gather(w, i) }", w=W)
    for _ in range(2):
        with pytest.raises(IndexError, match=r"Gather node 'y'.*out of bounds for size 3"):
            table.run(None, {"i": [0, 3]})
        assert_same(table.run(None, {"i": [-1, 1]}), [W[[-1, 1]]])


def test_escapes_a_name_that_is_no_text():
    model = parse(LAYER, w=W)
    model.graph.node.append(helper.make_node("ABC", [], ["z"]))
    with pytest.raises(RuntimeError, match=r"'A\\xff\\x00'"):
        tenun.onnx.InferenceSession(model.SerializeToString().replace(b"ABC", b"A\xff\x00"))
