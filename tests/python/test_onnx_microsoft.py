"""The operators of ONNX Runtime's own domain, with seeded mixtures of their options, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import SEEDS, Dice, assert_same, peer, single

import tenun.onnx

RECIPES = []


def recipe(make):
    RECIPES.append(make)
    return make


def node(operator, inputs, outputs=1, **attributes):
    return single(f"com.microsoft.{operator}", inputs, outputs, **attributes)


def maybe(d, value):
    return d.pick(value, None)


def quantized(d, dtype, *shape):
    """Codes, their scale and their zero point."""
    return [d.codes(dtype, *shape), np.float32(d.rng.uniform(0.02, 0.1)), d.codes(dtype)]


def weights(d, *shape, by_column=None):
    codes, scale, zero = quantized(d, d.pick(np.int8, np.uint8), *shape)
    if by_column and d.pick(False, True):
        return [codes, np.abs(d.floats(by_column)) / 20, d.codes(codes.dtype.type, by_column)]
    return [codes, scale, zero]


@recipe
def gelus(d: Dice):
    operator = d.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    bias = {"BiasGelu": [d.floats(7)], "FastGelu": d.pick([], [d.floats(7)])}.get(operator, [])
    return node(operator, [d.floats(3, 7), *bias], **({"alpha": 1.3} if operator == "QuickGelu" else {}))


@recipe
def fused_matmul(d: Dice):
    flags = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], d.ints(0, 1, 4), strict=True))

    def operand(side, rows, columns):
        x = d.floats(2, 3, *([columns, rows] if flags[f"trans{side}"] else [rows, columns]))
        return x.transpose(2, 0, 1, 3).copy() if flags[f"transBatch{side}"] else x

    return node("FusedMatMul", [operand("A", 4, 5), operand("B", 5, 6)], alpha=d.pick(1.0, 0.3), **flags)


@recipe
def fused_gemm(d: Dice):
    name, numbers = d.pick(
        ("Relu", {}),
        ("Tanh", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 1.2, "gamma": 0.7}),
    )
    options = {f"activation_{key}": value for key, value in numbers.items()}
    return node("FusedGemm", [d.floats(3, 5), d.floats(4, 5), d.floats(4)], transB=1, activation=name, **options)


@recipe
def fused_convolution(d: Dice):
    name, numbers = d.pick(("Relu", []), ("Sigmoid", []), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 2.0]))
    inputs = [d.floats(2, 3, 5, 5), d.floats(4, 3, 3, 3), d.floats(4), maybe(d, d.floats(2, 4, 5, 5))]
    options = {"activation_params": numbers} if numbers else {}
    return node("FusedConv", inputs, pads=[1] * 4, activation=name, **options)


@recipe
def skip_norms(d: Dice):
    simplified = d.pick(False, True)
    beta = [] if simplified else [maybe(d, d.floats(8))]
    inputs = [d.floats(2, 3, 8), d.floats(*d.pick((2, 3, 8), (1, 3, 8), (3, 8))), d.floats(8), *beta, d.floats(8)]
    model, feeds = node(f"Skip{'Simplified' * simplified}LayerNormalization", inputs, 4, epsilon=0.1)
    # The peer leaves the statistics unwritten.
    model.graph.node[0].output[1] = model.graph.node[0].output[2] = ""
    del model.graph.output[1:3]
    return model, feeds


@recipe
def simplified_norm(d: Dice):
    return single("SimplifiedLayerNormalization", [d.floats(2, 3, 8), d.floats(8)], 2, axis=-1, epsilon=0.1)


def tokens(d, most):
    return d.rng.integers(0, most, (2, 5), np.int32)


def right_padding(d, steps):
    return (np.arange(steps) < np.array(d.ints(1, steps, 2))[:, None]).astype(np.int32)


@recipe
def embedding_with_norm(d: Dice):
    segments, table = d.pick((tokens(d, 2), d.floats(2, 8)), (None, None))
    inputs = [tokens(d, 9), segments, d.floats(9, 8), d.floats(7, 8), table, d.floats(8), d.floats(8)]
    return node("EmbedLayerNormalization", [*inputs, maybe(d, right_padding(d, 5)), maybe(d, tokens(d, 7))], 3)


@recipe
def quantized_embedding_with_norm(d: Dice):
    parts = [quantized(d, np.uint8, *shape) for shape in [(9, 8), (7, 8), (2, 8), (8,), (8,)]]
    codes, scales, zeros = zip(*parts, strict=True)
    inputs = [tokens(d, 9), tokens(d, 2), *codes, right_padding(d, 5), *scales, *zeros]
    return node("QEmbedLayerNormalization", inputs, 2)


def padding_mask(d, queries, keys):
    flags = right_padding(d, keys)
    return d.pick(None, flags, flags.sum(1, np.int32), np.repeat(flags[:, None], queries, 1))


@recipe
def attention(d: Dice):
    past = d.pick(0, 3)
    sizes = [8, 8, 8 if past else 12]
    mask = d.pick(padding_mask(d, 4, past + 4), np.array([4, 3, 1, 0], np.int32))
    inputs = [d.floats(2, 4, 6), d.floats(6, sum(sizes)) / 2, d.floats(sum(sizes)), mask]
    inputs += [d.floats(2, 2, 2, past, 4)] if past else [None, maybe(d, d.floats(1, 2, 4, 4))]
    options = d.pick({}, {"scale": 0.3}, {"mask_filter_value": -2.0}) | ({} if past else {"qkv_hidden_sizes": sizes})
    # Where the padding comes first, the order of the steps would leave a query nothing else to see.
    causal = d.pick(0, 1) if mask is None or mask.shape != (4,) else 0
    return node("Attention", inputs, 2 if past else 1, num_heads=2, unidirectional=causal, **options)


@recipe
def quantized_attention(d: Dice):
    (x, x_scale, x_zero), (w, w_scale, w_zero) = quantized(d, np.uint8, 2, 4, 8), weights(d, 8, 24, by_column=24)
    inputs = [x, w, d.floats(24), x_scale / 8, w_scale, padding_mask(d, 4, 4), x_zero, w_zero]
    return node("QAttention", inputs, num_heads=2, unidirectional=d.pick(0, 1))


@recipe
def multi_head_attention(d: Dice):
    past, keys = d.pick((0, 5), (0, 4), (3, 4))
    by_heads = keys == 5 and d.pick(False, True)
    key, value = (d.floats(2, 2, keys, 4) if by_heads else d.floats(2, keys, 8) for _ in range(2))
    inputs = [d.floats(2, 4, 8), key, value, maybe(d, d.floats(24)), padding_mask(d, 4, past + keys)]
    inputs += [maybe(d, d.floats(2, 1, 4, past + keys))] + [d.floats(2, 2, past, 4) for _ in range(2 if past else 0)]
    causal = d.pick(0, 1) if keys == 4 else 0
    return node("MultiHeadAttention", inputs, 3 if past else 1, fed=3, num_heads=2, unidirectional=causal)


def rotary_tables(d, pairs):
    angles = d.floats(12, pairs)
    return [np.cos(angles), np.sin(angles)]


@recipe
def rotary_embedding(d: Dice):
    pairs = d.pick(2, 4)
    x = d.pick(d.floats(2, 5, 24), d.floats(2, 3, 5, 8))
    positions = d.pick(np.array([4]), d.rng.integers(0, 12, (2, 5)))
    options = {"rotary_embedding_dim": 4, "num_heads": 3} if pairs == 2 else {}
    return node("RotaryEmbedding", [x, positions, *rotary_tables(d, pairs)], interleaved=d.pick(0, 1), **options)


def grouped_attention(d: Dice, lengths: list[int], steps: int, room: int):
    batch = len(lengths)
    parts = [d.floats(batch, steps, heads * 16) for heads in (4, 2, 2)]
    parts = d.pick(parts, [np.concatenate(parts, 2), None, None])
    caches = [d.floats(batch, 2, room, 16) for _ in range(2)]
    rotates = d.pick(0, 1)
    inputs = [*parts, *caches, np.array(lengths, np.int32) - 1, np.int32(max(lengths))]
    inputs += rotary_tables(d, 8) if rotates else [None, None]
    positions = np.array(d.ints(0, 6, batch))[:, None] + np.arange(steps)
    inputs += [maybe(d, positions) if rotates else None, maybe(d, d.floats(batch, 1, steps, max(lengths)))]
    options = d.pick({}, {"softcap": 1.5}, {"smooth_softmax": 1}, {"scale": 0.4})
    options |= d.pick({}, {"local_window_size": 2})
    inputs += [] if "softcap" in options else [maybe(d, d.floats(4))]
    options |= {"do_rotary": rotates, "rotary_interleaved": d.pick(0, 1)}
    return node("GroupQueryAttention", inputs, 3, fed=6, num_heads=4, kv_num_heads=2, **options)


@recipe
def grouped_attention_to_a_prompt(d: Dice):
    return grouped_attention(d, *d.pick(([5, 5], 5, 0), ([7], 3, 4)))


@recipe
def grouped_attention_to_one_step(d: Dice):
    return grouped_attention(d, [6, d.pick(6, 3)], 1, d.pick(5, 9))


@recipe
def arithmetic_on_codes(d: Dice):
    dtype = d.pick(np.uint8, np.int8)
    inputs = [*quantized(d, dtype, 3, 7), *quantized(d, dtype, *d.pick((3, 7), (7,))), *quantized(d, dtype)[1:]]
    return node(d.pick("QLinearAdd", "QLinearMul"), inputs)


@recipe
def layers_on_codes(d: Dice):
    operator, options = d.pick(
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("GlobalAveragePool", {"channels_last": d.pick(0, 1)}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "channels_last": d.pick(0, 1)}),
    )
    dtype = d.pick(np.uint8, np.int8)
    return node(f"QLinear{operator}", [*quantized(d, dtype, 2, 3, 4, 5), *quantized(d, dtype)[1:]], **options)


@recipe
def softmax_on_codes(d: Dice):
    model, feeds = node("QLinearSoftmax", [*quantized(d, np.uint8, 2, 3, 4), np.float32(1 / 256), np.uint8(0)], axis=1)
    model.graph.node[0].attribute.add(name="opset", type="INT", i=d.pick(12, 13))
    return model, feeds


@recipe
def moving_codes(d: Dice):
    parts, result = [*quantized(d, np.uint8, 3, 4), *quantized(d, np.uint8, 3, 4)], quantized(d, np.uint8)[1:]
    joined = node("QLinearConcat", [*result, *parts], axis=d.pick(0, -1))
    return d.pick(joined, node("QLinearWhere", [d.floats(3, 4) > 0, *parts, *result]))


@recipe
def gemm_of_codes(d: Dice):
    flipped = d.pick(0, 1)
    inputs = [*quantized(d, np.uint8, 5, 20), *weights(d, *([6, 20] if flipped else [20, 6]), by_column=6)]
    inputs += [maybe(d, d.codes(np.int32, 6)), *d.pick([], [np.float32(0.5), np.uint8(100)])]
    return node("QGemm", inputs, transB=flipped, alpha=d.pick(1.0, 0.5))


@recipe
def products_of_codes_as_floats(d: Dice):
    (x, x_scale, x_zero), (w, w_scale, w_zero) = quantized(d, np.uint8, 2, 5, 20), weights(d, 20, 6, by_column=6)
    bias = maybe(d, d.floats(6))
    fixed = node("MatMulIntegerToFloat", [x, w, x_scale, w_scale, x_zero, w_zero, bias])
    return d.pick(fixed, node("DynamicQuantizeMatMul", [d.floats(2, 5, 20), w, w_scale, w_zero, bias]))


def random_bytes(d, *shape):
    return d.rng.integers(0, 256, shape, np.uint8)


@recipe
def matmul_by_blocks(d: Dice):
    bits, block, depth = d.pick(2, 4, 4, 8), d.pick(16, 32), d.pick(64, 80)
    blocks = -(-depth // block)
    zeros = d.pick(None, random_bytes(d, 6, -(-blocks * bits // 8)), d.floats(6, blocks) if bits == 4 else None)
    inputs = [
        d.floats(2, 3, depth),
        random_bytes(d, 6, blocks, block * bits // 8),
        d.floats(6, blocks) / 2**bits,
        zeros,
    ]
    return node("MatMulNBits", [*inputs, None, maybe(d, d.floats(6))], K=depth, N=6, bits=bits, block_size=block)


@recipe
def matmul_by_a_table(d: Dice):
    inputs = [d.floats(3, 24), random_bytes(d, 24 * 6 // 2), d.floats(9)]
    return node("MatMulBnb4", inputs, K=24, N=6, block_size=16, quant_type=d.pick(0, 1))


@recipe
def gather_of_bytes(d: Dice):
    bits = d.pick(4, 8)
    zeros = maybe(d, random_bytes(d, 9, 4 * bits // 8))
    inputs = [random_bytes(d, 9, 64 * bits // 8), d.rng.integers(-9, 9, (2, 3)), d.floats(9, 4), zeros]
    return node("GatherBlockQuantized", inputs, bits=bits, block_size=16, gather_axis=0, quantize_axis=1)


@recipe
def gather_of_nibbles(d: Dice):
    dtype, axis, blocked = d.pick(ml_dtypes.int4, ml_dtypes.uint4), d.pick(0, 1), d.pick(0, 1)
    blocks = [(3, 40), (40, 3)][blocked]
    codes, zeros = (d.rng.integers(0, 8, shape).astype(dtype) for shape in [(40, 40), blocks])
    inputs = [codes, d.rng.integers(-40, 40, (2, 3)), d.floats(*blocks), maybe(d, zeros)]
    return node("GatherBlockQuantized", inputs, fed=0, block_size=16, gather_axis=axis, quantize_axis=blocked)


@pytest.mark.parametrize("make", RECIPES, ids=lambda make: make.__name__)
def test_mixtures_agree_with_onnx_runtime(make):
    for seed in SEEDS:
        model, feeds = make(Dice(seed))
        actual = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
        for ours, theirs in zip(actual, peer(model).run(None, feeds), strict=True):
            if theirs.dtype.itemsize == 1:
                # The peer rounds its scales together, so a value near a tie may take the next code.
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                assert np.abs(ours.astype(int) - theirs).max() <= 1 and (ours != theirs).mean() < 0.1, f"seed {seed}"
            else:
                assert_same([ours], [theirs], atol=2e-5)


def test_a_quantized_lstm_is_that_of_its_dequantized_weights():
    d = Dice(0)
    x, w, r = d.floats(5, 2, 6), d.codes(np.int8, 1, 6, 16), d.codes(np.int8, 1, 4, 16)
    scale, zero = np.abs(d.floats(1, 16)) / 50, d.codes(np.int8, 1, 16) // 8
    model, feeds = node("DynamicQuantizeLSTM", [x, w, r, *[None] * 5, scale, zero, scale, zero], 3, hidden_size=4)
    actual = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
    floats = [((codes.astype(np.float32) - zero) * scale).transpose(0, 2, 1) for codes in (w, r)]
    assert_same(actual, peer(single("LSTM", [x, *floats], 3, hidden_size=4)[0]).run(None, feeds), atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "shapes", "options", "message"),
    [
        (
            "Attention",
            [(1, 2, 4), (4, 12)],
            {"num_heads": 2, "do_rotary": 1},
            "'1' is not supported as its 'do_rotary'",
        ),
        ("Attention", [(1, 2, 4), (4, 12)], {"num_heads": 3}, "cannot be split into 3 heads"),
        ("FusedGemm", [(2, 2), (2, 2)], {"activation": "Odd"}, "'Odd' is not supported as its 'activation'"),
        ("MatMulNBits", [(2, 32), (3, 9), (3,)], {"K": 32, "N": 3, "block_size": 32}, "must have 3 rows of 16"),
    ],
)
def test_what_does_not_fit_is_named(operator, shapes, options, message):
    model, feeds = node(operator, [np.ones(shape, np.float32) for shape in shapes], **options)
    with pytest.raises(RuntimeError, match=message):
        tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
