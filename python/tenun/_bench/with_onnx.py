"""An ONNX file, on Tenun, ONNX Runtime or OpenVINO."""

import importlib
import importlib.util
import pickle

import numpy as np

from tenun._bench.job import Array, Job, Prepared, Step
from tenun.onnx import InferenceSession
from tenun.onnx._arrays import Port

_FEEDS = "feeds.pickle"
_UNKNOWN_SIZE = 128


def prepare(job: Job) -> Prepared:
    ports = InferenceSession(job.network)._inputs
    names = {size for port in ports for size in port.shape or [] if isinstance(size, str)}
    if strangers := sorted(job.sizes.keys() - names):
        raise ValueError(f"the model's inputs have no dimension '{strangers[0]}'. Their names are {sorted(names)}")
    # A name that comes first in one input stands for the batch in all.
    sizes = {port.shape[0]: job.batch_size for port in ports if port.shape and isinstance(port.shape[0], str)}
    random = np.random.default_rng(0)
    feeds = {port.name: _feed(port, sizes | job.sizes, job.batch_size, random) for port in ports}
    (job.folder / _FEEDS).write_bytes(pickle.dumps(feeds))
    peers = [peer for peer in ("onnxruntime", "openvino") if importlib.util.find_spec(peer)]
    return Prepared({name: feed.shape for name, feed in feeds.items()}, peers)


def _feed(port: Port, sizes: dict[str, int], batch_size: int, random: np.random.Generator) -> Array:
    if port.shape is None:
        raise ValueError(f"the model does not say how many dimensions its input '{port.name}' has")
    shape = [
        size if isinstance(size, int) else sizes.get(size or "", _UNKNOWN_SIZE if axis else batch_size)
        for axis, size in enumerate(port.shape)
    ]
    # Zeros and ones are valid as tokens, masks and indices alike.
    values = random.integers(2, size=shape) if port.dtype.kind in "biu" else random.standard_normal(shape)
    return np.asarray(values).astype(port.dtype)


def make_step(job: Job, peer: str | None) -> Step:
    feeds = pickle.loads((job.folder / _FEEDS).read_bytes())
    if peer == "openvino":
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        compiled = importlib.import_module(peer).Core().compile_model(job.network, "CPU", options)
        return lambda: list(compiled(feeds).values())
    session = importlib.import_module(peer or "tenun.onnx").InferenceSession(job.network)
    return lambda: session.run(None, feeds)
