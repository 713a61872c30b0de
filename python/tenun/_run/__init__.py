"""What `tenun run` and `import tenun.auto` do inside the script's process.

A framework is taken over only when the script imports it, so what the script first puts in the environment counts.
"""

import atexit
import importlib
import importlib.abc
import importlib.machinery
import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from tenun import _core, _lines

_PROCESS = "_TENUN_RUN_PROCESS"
# The first import of each package is answered by importing the module that puts it on Tenun.
_TAKEN_OVER = {
    "keras": "tenun.keras",
    "onnxruntime": "tenun._run._onnxruntime",
    "torch": "tenun._run._torch",
    "torch_xla": "tenun._run._torch_xla",
}


def environment(for_child: bool = False) -> dict[str, str]:
    """For the Python that is to be the first process, this one or a child, and for those that it starts."""
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH", "")]
    first = "next" if for_child else str(os.getpid())
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), _PROCESS: first}


def start(way_in: str = "tenun run") -> None:
    sys.meta_path.insert(0, _Importer())
    atexit.register(_report, way_in, os.getpid())  # The first to be registered runs last.


def start_from_inside() -> None:
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    if early := [name for name in _TAKEN_OVER if sys.modules.get(name)]:
        raise ImportError(
            f"tenun.auto is imported too late, after {' and '.join(early)}. Make `import tenun.auto` the first line. "
            "In a notebook, then restart the kernel."
        )
    os.environ.update(environment())
    start("tenun.auto")


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self._waiting = dict(_TAKEN_OVER)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._waiting or (name == "keras" and _has_another_back_end()):
            return None
        if name == "onnxruntime":  # Whether or not it is installed.
            return importlib.machinery.ModuleSpec(name, self)
        if name == "torch_xla":
            return importlib.machinery.ModuleSpec(name, self) if _is_script_importing() else None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            spec.loader = self
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        del sys.modules[module.__name__]  # An import gives whatever it then finds here.
        importlib.import_module(self._waiting.pop(module.__name__))
        importlib.import_module(module.__name__)


def _has_another_back_end() -> bool:
    return "tensorflow" in sys.modules or os.environ.get("KERAS_BACKEND", "") not in ("", "torch")


def _is_script_importing() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and "importlib" in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    is_installed = frame.f_code.co_filename.startswith(tuple(_lines.library_prefixes()))
    return not is_installed or frame.f_globals.get("__name__") == "__main__"


def _report(way_in: str, process: int) -> None:
    """The first process always reports. A program that it starts, as `torchrun` does, reports if it used the device."""
    workers = sys.modules.get("multiprocessing")
    if process != os.getpid() or (workers and workers.parent_process()):
        return
    counts = _core.stats()
    fallbacks = ", ".join(f"{name} ({calls})" for name, calls in counts["fallbacks"].items())
    if counts["plans_built"] or fallbacks:
        line = f"ran on {_core.device_name()}, {_core.seconds_compiling():.1f} s compiling, "
        line += f"fallbacks: {fallbacks}" if fallbacks else "no fallbacks"
        line += f", {counts['kernels_on_host']} launches moved to the CPU" if counts["kernels_on_host"] else ""
        compared, _, findings = _core.check_counts()
        line += f", {compared} runs compared, {findings or 'nothing'} found" if compared else ""
    elif os.environ.get(_PROCESS) == str(process):
        line = "nothing ran on Tenun in this process"
    else:
        return
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    os.write(2, f"{way_in}: {line}.\n".encode())
