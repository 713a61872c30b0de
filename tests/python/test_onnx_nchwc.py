"""Models that ONNX Runtime has saved with ORT_ENABLE_ALL, which keep their channels in blocks of 8 or 16."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import Dice, assert_same, parse, peer

import tenun.onnx

DICE = Dice(0)
DOMAIN = "com.microsoft.nchwc"
# The channels of a result show the block size only if their remainder by 16 is from 1 to 8.
NETWORKS = {
    "convolutions": parse(
        """g (float[n, 3, h, w] x) => (float[n, 5, p, q] y) {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, stem, bias)
            b = Relu(a)
            c = Conv<pads = [2, 2, 2, 2], dilations = [2, 2], group = 2>(b, grouped)
            d = Add(c, b)
            e = Sigmoid(d)
            f = Conv<pads = [1, 0, 1, 1], group = 32>(e, depthwise)
            g = HardSigmoid(f)
            h = Concat<axis = 1>(g, b)
            i = Conv(h, narrow)
            j = Tanh(i)
            y = Conv(j, head)
        }""",
        stem=DICE.floats(32, 3, 3, 3) / 5,
        bias=DICE.floats(32),
        grouped=DICE.floats(32, 16, 3, 3) / 12,
        depthwise=DICE.floats(32, 1, 3, 2),
        narrow=DICE.floats(20, 64, 1, 1) / 8,
        head=DICE.floats(5, 20, 1, 1) / 4,
    ),
    "pools": parse(
        """g (float[n, 9, 8, 32] x) => (float[n, 3, 2, 3] y, float[n, 32, 1, 1] most, float[n, 32, 1, 1] mean) {
            a = Transpose<perm = [0, 3, 1, 2]>(x)
            b = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(a)
            c = AveragePool<kernel_shape = [2, 3], pads = [0, 1, 0, 0], strides = [1, 2]>(b)
            most = GlobalMaxPool(c)
            mean = GlobalAveragePool(c)
            d = Conv(c, head)
            y = Transpose<perm = [0, 2, 3, 1]>(d)
        }""",
        head=DICE.floats(3, 32, 1, 1) / 6,
    ),
    "upsampling": parse(
        """g (float[n, 16, 3, 2] x) => (float[n, 2, 12, 18] y)
            <float[4] tall = {1, 1, 2, 1}, float[4] wide = {1, 1, 1, 3}> {
            a = Conv(x, stem)
            b = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(a, "", tall)
            c = Resize<mode = "linear">(b, "", wide)
            d = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(c, "", tall)
            e = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(d, "", wide)
            y = Conv(e, head)
        }""",
        stem=DICE.floats(16, 16, 1, 1) / 4,
        head=DICE.floats(2, 16, 1, 1) / 4,
    ),
    # Here only the shape that the sum's operands are given shows it.
    "broadcast": parse(
        """g (float[n, 32, 3, 2] x) => (float[n, 32, 3, 2] y) {
            a = Conv(x, stem)
            b = GlobalAveragePool(a)
            y = Add(a, b)
        }""",
        stem=DICE.floats(32, 32, 1, 1) / 6,
    ),
}


def saved(model, path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    if all(node.domain != DOMAIN for node in onnx.load(path).graph.node):
        pytest.skip("ONNX Runtime has no blocked layout on this processor")
    return path


def in_blocks(text, **weights):
    model = parse(text.replace("nchwc.", f"{DOMAIN}."), **weights)
    model.opset_import.add(domain=DOMAIN, version=1)
    return tenun.onnx.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_model_gives_what_its_original_does(name, tmp_path):
    ours, theirs = tenun.onnx.InferenceSession(saved(NETWORKS[name], tmp_path / "m.onnx")), peer(NETWORKS[name])
    for sizes in ({"n": 1, "h": 9, "w": 8}, {"n": 3, "h": 6, "w": 11}, {"n": 2, "h": 7, "w": 10}):
        feeds = {"x": DICE.floats(*(sizes.get(size, size) for size in ours.get_inputs()[0].shape))}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), atol=2e-6)


@pytest.mark.parametrize(("block", "padded"), [(8, 24), (16, 32)])
def test_either_block_size_is_read_on_any_processor(block, padded):
    x, weight = DICE.floats(1, 16, 2, 3), DICE.floats(20, 16, 1, 1) / 4
    blocks = np.pad(weight[:, :, 0, 0], [(0, padded - 20), (0, 0)]).reshape(-1, block, 16 // block, block)
    text = """g (float[1, 16, 2, 3] x) => (float[1, 20, 2, 3] y) {
        a = nchwc.ReorderInput(x)
        b = nchwc.Conv(a, w)
        y = nchwc.ReorderOutput<channels = 20>(b)
    }"""
    session = in_blocks(text, w=blocks.transpose(0, 2, 3, 1).reshape(padded, 16, 1, 1))
    assert_same(session.run(None, {"x": x}), [np.einsum("oi,nihw->nohw", weight[:, :, 0, 0], x)], atol=2e-6)


def test_a_model_that_does_not_show_its_block_size_is_refused(tmp_path):
    model = parse("g (float[1, 32, 2, 2] x) => (float[1, 32, 2, 2] y) { y = Conv(x, w) }", w=DICE.floats(32, 32, 1, 1))
    with pytest.raises(RuntimeError, match=r"Both 8 and 16 fit its shapes\. .* ORT_ENABLE_EXTENDED"):
        tenun.onnx.InferenceSession(saved(model, tmp_path / "m.onnx"))


def test_mistakes_are_named():
    text = "g (float[1, 3, 2, 2] x) => (float[1, c, 2, 2] y) { a = nchwc.Conv(x, w)  y = nchwc.%s(a) }"
    with pytest.raises(RuntimeError, match="Neither 8 nor 16 fits"):
        in_blocks(text % "ReorderOutput<channels = 4>", w=DICE.floats(4, 3, 1, 1))
    with pytest.raises(RuntimeError, match="the attribute 'block_size'"):
        in_blocks(text % "GlobalMaxPool<block_size = 8>", w=DICE.floats(8, 3, 1, 1))
    for node, message in [
        ("ReorderOutput<channels = 9>", "does not have 9 channels"),
        ("Upsample<scales = [1, 1, 0, 2]>", "cannot scale"),
        ("Upsample<scales = [2, 2]>", "cannot have the scales"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            in_blocks(text % node, w=DICE.floats(8, 3, 1, 1)).run(None, {"x": DICE.floats(1, 3, 2, 2)})
