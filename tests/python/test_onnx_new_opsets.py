"""What opsets 28 and 29 add, and later corrections to older ones. The tests' onnx package has no such models."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import Dice, assert_agrees, assert_same, single

import tenun.onnx

ATOL = 2e-6  # For sums of a few terms of about 1.


def run(operator, inputs, outputs=1, opset=29, **attributes):
    model, feeds = single(operator, inputs, outputs, opset, len(inputs), **attributes)
    return tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)


def test_a_later_opset_is_refused():
    with pytest.raises(RuntimeError, match="opset 30"):
        run("Relu", [np.float32([1])], opset=30)


def test_a_spectrogram_of_a_signal_with_two_dimensions():
    signal, window = Dice(0).floats(2, 100), np.hanning(20).astype("f4")
    bins = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal, 20, 1)[:, ::5] * np.float64(window))
    results = run("STFT", [signal, np.int64(5), window, np.int64(20)], opset=17)
    assert_same(results, [np.float32(np.stack([bins.real, bins.imag], -1))], ATOL)


@pytest.mark.parametrize("cache", ["none", "past", "padded"])
@pytest.mark.parametrize(
    "options",
    [{"is_causal": 1}, {"is_causal": 1, "left_window_size": 1}, {"left_window_size": 2, "right_window_size": 1}],
    ids=str,
)
def test_attention_places_its_queries_after_the_cache(cache, options):
    dice = Dice(0)
    rest = {
        "none": [],
        "past": [None, dice.floats(2, 2, 2, 4), dice.floats(2, 2, 2, 4)],
        "padded": [None, None, None, np.int64([4, 6])],
    }[cache]
    inputs = [dice.floats(2, 2, 3, 4), dice.floats(2, 2, 6, 4), dice.floats(2, 2, 6, 4), *rest]
    assert_agrees(*single("Attention", inputs, 3 if cache == "past" else 1, 25, len(inputs), **options), atol=ATOL)


def test_functions_of_elements():
    x, y = np.float32([-0.5, 1e-8, 0, 3]), np.float32([2, -1, 5, 0.5])
    assert_same(run("Expm1", [x]) + run("Log1p", [x]), [np.expm1(x), np.log1p(x)])
    assert_same(run("SwiGLU", [x, y], alpha=2.0), [x / (1 + np.exp(-2 * x)) * y])
    assert_same(run("GeGLU", [x, y], approximate="tanh"), [run("Gelu", [x], approximate="tanh")[0] * y])
    assert_same(run("LogCumSumExp", [100 * y[None]], axis=1), [np.logaddexp.accumulate(100 * y)[None]])
    with pytest.raises(RuntimeError, match="shape"):
        run("SwiGLU", [x, y[:1]])


def test_the_remainder_of_floats_has_the_divisors_sign():
    x, y = np.float32([0, -0.0, 4, -1, 5.5]), np.float32([-2, 2, -2, np.inf, -2])
    assert run("Mod", [x, y])[0].tobytes() == np.mod(x, y).tobytes()


def test_signed_shifts():
    x, y = np.int8([-8, -8, -8, 100, 100]), np.int8([1, 8, -1, 1, -1])
    assert_same(run("BitShift", [x, y], direction="RIGHT"), [np.int8([-4, -1, -1, 50, 0])])
    assert_same(run("BitShift", [x, y], direction="LEFT"), [np.int8([-16, 0, 0, -56, 0])])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_undoes_space_to_depth(mode):
    x = Dice(0).floats(1, 3, 4, 6)
    deep = run("SpaceToDepth", [x], blocksize=2, mode=mode)
    assert_same(run("DepthToSpace", deep, blocksize=2, mode=mode), [x])


def test_hamming_windows_change_their_coefficients():
    angles = np.cos(2 * np.pi * np.arange(8) / 8)
    for options, alpha in [({"opset": 28}, 25 / 46), ({}, 0.54), ({"alpha": 0.7, "beta": 0.3}, 0.7)]:
        assert_same(run("HammingWindow", [np.int64(8)], **options), [np.float32(alpha - (1 - alpha) * angles)])


def test_standardising_takes_an_epsilon_and_all_axes():
    model, feeds = single("MeanVarianceNormalization", [x := Dice(0).floats(2, 3)], opset=29, epsilon=0.5)
    model.graph.node[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    results = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(results, [(x - x.mean()) / (x.std() + 0.5)], ATOL)


def test_gemm_takes_any_rank():
    a, b, c = Dice(0).floats(2, 3, 4), Dice(1).floats(3, 5), Dice(2).floats(5)
    assert_same(run("Gemm", [a, b, c], transA=1), [a.swapaxes(1, 2) @ b + c], ATOL)
    assert_same(run("Gemm", [a[0, :, 0], b], transA=1), [a[0, :, 0] @ b], ATOL)


@pytest.mark.parametrize("rows", [1, 7])
def test_grouped_matmul(rows):
    dice = Dice(0)
    x, weights, bias = dice.floats(rows, 3), dice.floats(4, 5, 3), dice.floats(4, 5)
    groups = dice.rng.integers(0, 3, (rows, 2))
    weights[3] = np.nan
    expected = np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups]
    assert_same(run("GroupedMatMul", [x, weights, groups, bias], transB=1), [expected], ATOL)
    with pytest.raises(IndexError):
        run("GroupedMatMul", [x, weights, groups - 3], transB=1)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_a_mean_of_integers_rounds_down_and_does_not_overflow(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    base, updates = np.array([most, least, 7], dtype), np.array([most, most - 1, least + 1], dtype)
    expected = [np.array([most - 1, least, 7], dtype)]
    assert_same(run("ScatterElements", [base, np.int64([0, 0, 1]), updates], reduction="mean"), expected)
    assert_same(run("ScatterND", [base, np.int32([[0], [0], [-2]]), updates], reduction="mean"), expected)


def test_a_scatter_without_coordinates_takes_the_whole_tensor():
    base, updates = Dice(0).floats(2, 3), Dice(1).floats(4, 2, 3)
    results = run("ScatterND", [base, np.zeros((4, 0), "int64"), updates], reduction="mean")
    assert_same(results, [(base + updates.sum(0)) / 5], ATOL)


@pytest.mark.parametrize("length", [0, 1, 7])
def test_a_dilated_causal_convolution(length):
    x, weight, past = Dice(0).floats(2, 3, length), Dice(1).floats(3, 1, 3), Dice(2).floats(2, 3, 4)
    joined = np.concatenate([past, x], 2)
    expected = sum(weight[:, :, tap] * joined[:, :, 2 * tap : 2 * tap + length] for tap in range(3))
    results = run("CausalConvWithState", [x, weight, None, past], 2, dilation=2)
    assert_same(results, [expected, joined[:, :, length:]], ATOL)


def test_linear_attention_with_more_heads_of_values_and_all_its_states():
    query, key, value = Dice(0).floats(1, 5, 2, 3), Dice(1).floats(1, 5, 2, 3), Dice(2).floats(1, 5, 4, 2)
    states = np.einsum("bthk,bthv->bthkv", key.repeat(2, 2), value).cumsum(1)
    output = np.einsum("bthk,bthkv->bthv", query.repeat(2, 2), states).reshape(1, 5, 8)
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    inputs = [x.reshape(1, 5, -1) for x in (query, key, value)]
    results = run("LinearAttention", inputs, 3, update_rule="linear", scale=1.0, **heads)
    assert_same(results, [output, states[:, -1], states], ATOL)


@pytest.mark.parametrize("word", ["uint8", "uint32"])
@pytest.mark.parametrize(("radix", "group_size"), [(8, 1), (3, 5), (255, 7)])
def test_packed_codes(word, radix, group_size):
    codes = Dice(0).rng.integers(0, radix, (11, 2)).astype("uint8")
    width, word_bytes = (radix**group_size - 1).bit_length(), np.dtype(word).itemsize
    words = -(-(-(-11 // group_size) * width) // (8 * word_bytes))

    def packed(row):
        terms = (int(code) * radix ** (i % group_size) << i // group_size * width for i, code in enumerate(row))
        return np.frombuffer(sum(terms).to_bytes(words * word_bytes, "little"), word)

    expected = np.stack([packed(column) for column in codes.T], 1)
    options = {"axis": 0} | ({"bits": 3} if group_size == 1 else {"radix": radix, "group_size": group_size})
    output_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(word))
    assert_same(run("Pack", [codes], output_type=output_type, **options), [expected])
    assert_same(run("Unpack", [expected, np.int64(11)], **options), [codes])
    with pytest.raises(RuntimeError, match="does not hold 99 codes"):
        run("Unpack", [expected, np.int64(99)], **options)


@pytest.mark.parametrize(("number", "dtype"), [(27, ml_dtypes.float6_e2m3fn), (28, ml_dtypes.float6_e3m2fn)])
def test_floats_of_six_bits(number, dtype):
    codes = np.arange(64, dtype="uint8")
    packed = sum(int(code) << 6 * place for place, code in enumerate(codes)).to_bytes(48, "little")
    for stored in ({"raw_data": packed}, {"int32_data": codes}):
        model, _ = single("Cast", [codes], opset=28, fed=0, to=onnx.TensorProto.FLOAT)
        model.graph.initializer[0].CopyFrom(onnx.TensorProto(name="x0", dims=[64], data_type=number, **stored))
        results = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, {})
        assert_same(results, [codes.view(dtype).astype("f4")])

    model, feeds = single("Cast", [x := np.linspace(-40, 40, 1281, dtype="f4")], opset=28, to=number)
    model.graph.output[0].type.tensor_type.elem_type = number
    assert_same(tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds), [x.astype(dtype)])
