"""Runs ONNX models on Tenun, through ONNX Runtime's interface: `import tenun.onnx as onnxruntime`."""

from tenun import __version__
from tenun.onnx._environment import get_available_providers, get_device, set_default_logger_severity, set_seed
from tenun.onnx._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from tenun.onnx._session import InferenceSession, ModelMetadata, NodeArg
from tenun.onnx._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_seed",
]
