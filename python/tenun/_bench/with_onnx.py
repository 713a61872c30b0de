"""An ONNX file, on Tenun, ONNX Runtime or OpenVINO."""

import importlib
import importlib.util
import pickle

import numpy as np

from tenun import _core
from tenun._bench import measure
from tenun._bench.job import Array, Job, Prepared, Step
from tenun.onnx import SessionOptions
from tenun.onnx._arrays import Port
from tenun.onnx._fallback import find_runtime, load_runtime
from tenun.onnx._model import Model

_FEEDS = "feeds.pickle"
_UNKNOWN_SIZE = 128
# With weights of any other type, a last bit can move a value to its next code, and runtimes differ by that noise.
_EXACT_TYPES = {"float", "double", "int32", "int64", "bool"}


def prepare(job: Job) -> Prepared:
    model = Model(job.network, SessionOptions())
    shapes = {port.name: _named_shape(port) for port in model.inputs}
    names = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    if strangers := sorted(job.sizes.keys() - names):
        raise ValueError(f"the model's inputs have no dimension '{strangers[0]}'. Their names are {sorted(names)}")
    # A name that comes first in one input stands for the batch in all.
    firsts = {shape[0] for shape in shapes.values() if shape}
    guesses = {name: job.batch_size if name in firsts else _UNKNOWN_SIZE for name in sorted(names - job.sizes.keys())}
    sizes = guesses | job.sizes
    random = np.random.default_rng(0)
    feeds = {
        port.name: _feed(port, [sizes[size] if isinstance(size, str) else size for size in shapes[port.name]], random)
        for port in model.inputs
    }
    (job.folder / _FEEDS).write_bytes(pickle.dumps((feeds, guesses)))
    peers = ["onnxruntime"] * bool(find_runtime()) + ["openvino"] * bool(importlib.util.find_spec("openvino"))
    is_comparable = "onnxruntime" in peers and model.metadata.weight_types <= _EXACT_TYPES
    expected = _expected_outputs(job.network, feeds) if is_comparable else None
    return Prepared({name: feed.shape for name, feed in feeds.items()}, peers, expected, "ONNX Runtime")


def _named_shape(port: Port) -> list[int | str]:
    """An open dimension that has no name gets one from its input and axis, such as `image.2`."""
    if port.shape is None:
        raise ValueError(f"the model does not say how many dimensions its input '{port.name}' has")
    return [f"{port.name}.{axis}" if size is None else size for axis, size in enumerate(port.shape)]


def _feed(port: Port, shape: list[int], random: np.random.Generator) -> Array:
    # Zeros and ones are valid as tokens, masks and indices alike.
    values = random.integers(2, size=shape) if port.dtype.kind in "biu" else random.standard_normal(shape)
    return np.asarray(values).astype(port.dtype)


def _expected_outputs(file: str, feeds: dict[str, Array]) -> list[Array] | None:
    """None if ONNX Runtime cannot run the model, or if its results are random or magnify rounding."""
    nudged = {name: np.asarray(np.nextafter(x, 2 * x)) if x.dtype.kind == "f" else x for name, x in feeds.items()}
    try:
        runtime = load_runtime()
        runtime.set_default_logger_severity(4)
        session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
        outputs: list[Array] = session.run(None, feeds)
        others = session.run(None, nudged)
    except Exception:  # Its errors have no common type.
        return None
    return outputs if measure.largest_error(others, outputs) <= measure.TOLERANCE / 10 else None


def make_step(job: Job, peer: str | None) -> Step:
    feeds, guesses = pickle.loads((job.folder / _FEEDS).read_bytes())
    if peer == "openvino":
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        compiled = importlib.import_module(peer).Core().compile_model(job.network, "CPU", options)
        return lambda: list(compiled(feeds).values())
    if peer:
        session = load_runtime().InferenceSession(job.network)
        return lambda: session.run(None, feeds)
    model = Model(job.network, SessionOptions())  # Unlike a session, it never goes to ONNX Runtime.

    def step() -> list[Array]:
        try:
            return model.run(None, feeds, None)
        except (_core.OnnxRefusal, IndexError, MemoryError) as error:
            if not guesses:
                raise
            options = " ".join(f"--size {name}={size}" for name, size in guesses.items())
            raise RuntimeError(f"{error}\nThese sizes were guessed, so try others: {options}") from error

    return step
