"""Hands a model that Tenun cannot run to ONNX Runtime, where that is installed."""

import dataclasses
import enum
import importlib
import importlib.machinery
import importlib.util
import os
import threading
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tenun import _core
from tenun.onnx import _environment
from tenun.onnx._environment import OWN_PROVIDER, ProviderOptions, Providers, provider_name
from tenun.onnx._options import RunOptions, SessionOptions
from tenun.onnx._values import OrtValue

_PACKAGE = "onnxruntime"
_loading = threading.RLock()
_hidden_runtime: types.ModuleType | None = None


def find_runtime() -> importlib.machinery.ModuleSpec | None:
    """The installed package, even where Tenun stands in for it."""
    spec = importlib.machinery.PathFinder.find_spec(_PACKAGE)
    return spec if spec and spec.origin and spec.submodule_search_locations else None


def load_runtime() -> types.ModuleType:
    """Under a stand-in, the package's submodules have their usual names, and only its top module has none."""
    global _hidden_runtime
    spec = find_runtime()
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"the package {_PACKAGE} is not installed", name=_PACKAGE)
    module = importlib.import_module(_PACKAGE)
    if module.__spec__ and module.__spec__.origin == spec.origin:
        return module
    with _loading:
        if _hidden_runtime is None:
            # It is set first, because the package asks the stand-in for names while it loads.
            _hidden_runtime = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(_hidden_runtime)
            except BaseException:
                _hidden_runtime = None
                raise
        return _hidden_runtime


def is_allowed() -> bool:
    policy = os.environ.get("TENUN_FALLBACK") or "warn"
    if policy not in ("warn", "error"):
        raise RuntimeError(f"TENUN_FALLBACK can be warn or error, not '{policy}'")
    return policy == "warn"


def announce(reason: str) -> None:
    _core.count_fallback("onnxruntime.InferenceSession")
    warnings.warn(
        f"a model runs on ONNX Runtime, and tenun.stats() counts its runs. The reason: {reason}", stacklevel=4
    )


@dataclasses.dataclass
class Request:
    """The arguments with which a session was made."""

    source: str | bytes
    options: SessionOptions
    providers: Providers | None
    provider_options: ProviderOptions | None
    keywords: dict[str, object]


class RuntimeSession:
    """A session of ONNX Runtime that takes Tenun's options and values."""

    def __init__(self, request: Request) -> None:
        self._runtime = load_runtime()
        options = self._runtime.SessionOptions()
        self._copy_fields(request.options, options)
        # ONNX Runtime reads the values among these for as long as the session lives.
        self._calls = [(method, self._convert(arguments)) for method, arguments in request.options._calls]
        for method, arguments in self._calls:
            getattr(options, method)(*arguments)
        if _environment.session_seed is not None:
            self._runtime.set_seed(_environment.session_seed % 2**63)
        providers = _without_tenun(request.providers, request.provider_options)
        self.session = self._runtime.InferenceSession(request.source, options, *providers, **request.keywords)

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, object], options: RunOptions | None) -> list[Any]:
        converted = {name: feed.numpy() if isinstance(feed, OrtValue) else feed for name, feed in feeds.items()}
        results: list[Any] = self.session.run(names, converted, options and self._counterpart_of(options))
        _core.count_fallback("onnxruntime.run")
        return results

    def set_providers(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        self.session.set_providers(*_without_tenun(providers, provider_options))

    def _counterpart_of(self, options: RunOptions) -> object:
        if options._counterpart is None:
            options._counterpart = self._runtime.RunOptions()
        self._copy_fields(options, options._counterpart)
        return options._counterpart

    def _copy_fields(self, ours: SessionOptions | RunOptions, theirs: object) -> None:
        # A default is left alone, since an older version may lack its field.
        for field in dataclasses.fields(ours):
            if field.init and getattr(ours, field.name) != field.default:
                setattr(theirs, field.name, self._convert(getattr(ours, field.name)))

    def _convert(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._convert(item) for item in value]
        if isinstance(value, OrtValue):
            return self._runtime.OrtValue.ortvalue_from_numpy(value.numpy())
        if isinstance(value, enum.IntEnum):
            return getattr(getattr(self._runtime, type(value).__name__), value.name)
        return value


def _without_tenun(
    providers: Providers | None, options: ProviderOptions | None
) -> tuple[Providers | None, ProviderOptions | None]:
    kept = [place for place, provider in enumerate(providers or []) if provider_name(provider) != OWN_PROVIDER]
    if not providers or not kept:
        return None, None
    return [providers[place] for place in kept], [options[place] for place in kept] if options else None
