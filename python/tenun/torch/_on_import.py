"""Calls a function on a module once something else has imported it."""

import importlib.abc
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Callback = Callable[[ModuleType], None]


def call(name: str, callback: _Callback) -> None:
    if module := sys.modules.get(name):
        callback(module)
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.callbacks.setdefault(name, []).append(callback)


class _Finder(importlib.abc.MetaPathFinder):
    """Finds a module as the finders after it would, and stands in for its loader."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[_Callback]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.callbacks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                stand_in: Any = _Loader(spec, self.callbacks[name])
                spec.loader = stand_in
                return spec
        return None


class _Loader:
    def __init__(self, spec: ModuleSpec, callbacks: list[_Callback]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callbacks = callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            callback(module)


_finder = _Finder()
