"""Runs ONNX models on Tenun, through ONNX Runtime's interface: `import tenun.onnx as onnxruntime`."""

from tenun import __version__
from tenun.onnx._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from tenun.onnx._session import InferenceSession, ModelMetadata, NodeArg
from tenun.onnx._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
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
]
