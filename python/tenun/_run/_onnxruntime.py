"""Makes `import onnxruntime` give `tenun.onnx`. What this lacks comes from the installed package, if any."""

import functools
import importlib
import importlib.machinery
import os
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tenun.onnx
from tenun.onnx import RunOptions, _fallback
from tenun.onnx._arrays import Array

# Libraries compare `__version__` with ONNX Runtime's releases. This is the one whose interface `tenun.onnx` follows.
_VERSION = "1.32.0"
# These mean nothing to Tenun. Where ONNX Runtime is installed they are its own, as some models may run there.
_IDLE_FUNCTIONS = (
    "disable_telemetry_events",
    "enable_telemetry_events",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
)
_BINDINGS = "onnxruntime.capi.onnxruntime_pybind11_state"
_ERRORS = (
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
)


class InferenceSession(tenun.onnx.InferenceSession):
    """Its errors also have the types that ONNX Runtime's users catch."""

    def __init__(self, path_or_bytes: Any, *arguments: Any, **keywords: Any) -> None:
        try:
            super().__init__(path_or_bytes, *arguments, **keywords)
        except RuntimeError as error:
            is_missing = isinstance(path_or_bytes, str | os.PathLike) and not Path(path_or_bytes).exists()
            names = ("NoSuchFile",) if is_missing else ("Fail", "InvalidGraph", "InvalidProtobuf", "NotImplemented")
            raise _error_type(RuntimeError, names)(*error.args) from error.__cause__

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        try:
            return super().run(output_names, input_feed, run_options)
        except (ValueError, IndexError) as error:
            own = IndexError if isinstance(error, IndexError) else ValueError
            raise _error_type(own, ("InvalidArgument",))(*error.args) from error.__cause__
        except RuntimeError as error:
            raise _error_type(RuntimeError, ("Fail", "RuntimeException"))(*error.args) from error.__cause__


@functools.cache
def _error_type(own: type[Exception], names: tuple[str, ...]) -> type[Exception]:
    try:
        bases = [getattr(importlib.import_module(_BINDINGS), name) for name in names]
    except ImportError:  # The installed package is broken.
        return own
    # A type that is made here has no name to be pickled by.
    members = {"__module__": "onnxruntime", "__reduce__": lambda error: (own, error.args)}
    return type(names[0], (*bases, own), members)


def _add_module(name: str, members: Mapping[str, object], path: list[str] | None = None) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name, __doc__)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    if path is not None:
        module.__path__ = module.__spec__.submodule_search_locations = path
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def _stand_before(installed: importlib.machinery.ModuleSpec, members: dict[str, object]) -> None:
    def find_installed(name: str) -> object:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module 'onnxruntime' has no attribute {name!r}")
        runtime = _fallback.load_runtime()
        # Loading has added its submodules to the stand-in.
        return vars(module)[name] if name in vars(module) else getattr(runtime, name)

    own = {name: value for name, value in members.items() if name not in _IDLE_FUNCTIONS}
    own |= {"__file__": installed.origin, "__getattr__": find_installed}
    module = _add_module("onnxruntime", own, list(installed.submodule_search_locations or []))


def _stand_alone(members: dict[str, object]) -> None:
    members = members | dict.fromkeys(_IDLE_FUNCTIONS, lambda *arguments, **keywords: None)
    members |= {"get_all_providers": tenun.onnx.get_available_providers, "get_version_string": lambda: _VERSION}
    errors = {name: type(name, (Exception,), {"__module__": _BINDINGS}) for name in _ERRORS}
    _add_module("onnxruntime", members | {"__version__": _VERSION, "__file__": __file__}, [])
    _add_module("onnxruntime.capi", {}, [])
    for name in (_BINDINGS, "onnxruntime.capi._pybind_state", "onnxruntime.capi.onnxruntime_inference_collection"):
        _add_module(name, members | errors)


def _install() -> None:
    members = {name: getattr(tenun.onnx, name) for name in tenun.onnx.__all__ if name != "__version__"}
    members["InferenceSession"] = InferenceSession
    if installed := _fallback.find_runtime():
        _stand_before(installed, members)
    else:
        _stand_alone(members)


_install()
