"""Small ONNX models for the tests, and their comparison with ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tenun.onnx

PUBLISHED = Path(onnx.__file__).parent / "backend/test/data"
SEEDS = range(int(os.environ.get("TENUN_TEST_SCALE", "1")) * 8)
# Half types may differ in their last bit, and narrower ones not at all.
RELATIVE_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


class Dice:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def ints(self, least: int, most: int, count: int) -> list[int]:
        return self.rng.integers(least, most + 1, count).tolist()

    def floats(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32)

    def codes(self, dtype: type, *shape: int) -> np.ndarray:
        # Small enough for the peer's sums of pairs, which saturate on some processors.
        return self.rng.integers(0 if dtype == np.uint8 else -60, 60, shape).astype(dtype)

    def padding(self, axes: int, most: int) -> dict:
        mode = self.pick("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
        return {"pads": self.ints(0, most, 2 * axes)} if mode == "NOTSET" else {"auto_pad": mode}

    def windows(self, axes: int, most_padding: int) -> dict:
        options = {"strides": self.ints(1, 3, axes), **self.padding(axes, most_padding)}
        # The peer does not dilate windows that it pads itself.
        return options | {"dilations": self.ints(1, 2 if "pads" in options else 1, axes)}


def parse(text: str, opset: int = 21, **weights: np.ndarray) -> onnx.ModelProto:
    """A graph, and any functions of the domain "own" after it, in ONNX's textual syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def session(text: str, opset: int = 21, **weights: np.ndarray) -> tenun.onnx.InferenceSession:
    return tenun.onnx.InferenceSession(parse(text, opset, **weights).SerializeToString())


def single(operator: str, inputs: list, outputs: int = 1, opset: int = 21, fed: int = 1, **attributes) -> tuple:
    """A model of one node, and its feeds. The first `fed` inputs are fed, the rest are weights, and None is absent."""
    domain, _, operator = operator.rpartition(".")
    names = ["" if value is None else f"x{place}" for place, value in enumerate(inputs)]
    given = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    feeds = {name: given.pop(name) for name in names[:fed] if name}
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(value, name) for name, value in given.items()],
    )
    imports = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, 1)] * bool(domain)
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feeds


def peer(model: onnx.ModelProto | Path):
    import onnxruntime  # Not above, as it crashes under qemu-user, where other tests run.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString(), options)


def assert_same(actual: list[np.ndarray], expected: list[np.ndarray], atol: float = 0) -> None:
    """Each float may differ by a share of its own size, and by `atol` where larger terms cancel. All else is equal."""
    assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            rtol = RELATIVE_TOLERANCES.get(theirs.dtype.name, 0)
            np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol=rtol, atol=atol)


def assert_agrees(model: onnx.ModelProto, *feeds: dict, atol: float = 0) -> None:
    ours, theirs = tenun.onnx.InferenceSession(model.SerializeToString()), peer(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed), atol)


def published_cases() -> list[Path]:
    """The folders of the onnx package's test models whose inputs and outputs are numeric tensors."""
    cases = []
    for group in ("node", "simple", "pytorch-converted", "pytorch-operator"):
        for file in sorted(PUBLISHED.glob(f"{group}/*/model.onnx")):
            graph = onnx.load(file).graph
            kinds = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
            if not kinds & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}:
                cases.append(file.parent)
    return cases


def published_arrays(case: Path, kind: str) -> list[np.ndarray]:
    """The first set of a published case's arrays of a kind, which is "input" or "output"."""
    folder = case / "test_data_set_0"
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{place}.pb")) for place in range(count)]
