"""Notices a script that imports `tenun.torch` itself, and so expects its tensors to say that they are on "tenun"."""

import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

from tenun._run._callers import is_script

is_known = False


def watch(module: ModuleType) -> None:
    """No finder hears when a loaded module is imported, but Python asks its spec whether it is still loading."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is not vars(module):
        frame = frame.f_back
    if frame:  # It is the import of that module that has brought PyTorch in.
        _note_importer(frame.f_back)
    else:
        module.__spec__.__class__ = _WatchedSpec


def _note_importer(frame: FrameType | None) -> None:
    global is_known
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    if frame and is_script(frame.f_code.co_filename):
        is_known = True


class _WatchedSpec(ModuleSpec):
    @property
    def _initializing(self) -> bool:
        _note_importer(sys._getframe(1))
        return False
