"""What `tenun run` does inside the script's process.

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


def environment() -> dict[str, str]:
    """For the Python that is to replace this process."""
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), _PROCESS: str(os.getpid())}


def start() -> None:
    sys.meta_path.insert(0, _Importer())
    atexit.register(_report)  # The first to be registered runs last.


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers the first import of a framework by importing the module that puts it on Tenun."""

    def __init__(self) -> None:
        self._waiting = {"keras": "tenun.keras", "torch": "tenun._run._torch", "torch_xla": "tenun._run._torch_xla"}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._waiting or (name == "keras" and _has_another_back_end()):
            return None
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


def _report() -> None:
    if os.environ.get(_PROCESS) != str(os.getpid()):
        return
    counts = _core.stats()
    fallbacks = ", ".join(f"{name} ({calls})" for name, calls in counts["fallbacks"].items())
    if counts["plans_built"] or fallbacks:
        line = f"ran on {_core.device_name()}, {_core.seconds_compiling():.1f} s compiling, "
        line += f"fallbacks: {fallbacks}" if fallbacks else "no fallbacks"
        line += f", {counts['kernels_on_host']} launches moved to the CPU" if counts["kernels_on_host"] else ""
        compared, _, findings = _core.check_counts()
        line += f", {compared} runs compared, {findings or 'nothing'} found" if compared else ""
    else:
        line = "nothing ran on Tenun in this process"
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    os.write(2, f"tenun run: {line}.\n".encode())
