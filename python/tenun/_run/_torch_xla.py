"""Importing this module makes a `torch_xla` with the calls of a script for one device."""

import collections
import contextlib
import copy
import dataclasses
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tenun import _core
from tenun._run._callers import is_script
from tenun.torch import _device_module as _tenun

_closures: collections.deque[Callable[[], object]] = collections.deque()


def _device(*_: object, **__: object) -> torch.device:
    return torch.device("xla", 0)


def _sync(wait: bool = False, *_: object, **__: object) -> None:
    if wait:
        _tenun.synchronize()
    _core.cut()
    while _closures:
        _closures.popleft()()


@contextlib.contextmanager
def _step(*_: object, **__: object) -> Iterator[None]:
    yield
    _sync()


def _moved(data: Any, device: torch.device | str) -> Any:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device)
        if isinstance(leaf, dict):
            return {key: _moved(value, device) for key, value in leaf.items()}
        if isinstance(leaf, collections.UserDict) or dataclasses.is_dataclass(type(leaf)):
            leaf = copy.copy(leaf)
            vars(leaf).update(_moved(vars(leaf), device))
        return leaf

    return tree_map(move, data)


def _optimizer_step(optimizer: Any, barrier: bool = False, optimizer_args: Any = None, *_: object, **__: object) -> Any:
    loss = optimizer.step(**optimizer_args or {})
    if barrier:
        _sync()
    return loss


def _save(data: object, file_or_path: Any, *_: object, **__: object) -> None:
    """The file holds CPU tensors, and loads on any machine."""

    def tag(storage: Any) -> str | None:
        return "cpu" if storage.device.type == "tenun" else None

    taggers: list[Any] = torch.serialization._package_registry
    taggers.insert(0, entry := (0, tag, lambda *_: None))
    try:
        torch.save(data, file_or_path)
    finally:
        taggers.remove(entry)


def _spawn(fn: Callable[..., object], args: Sequence[object] = (), *_: object, **__: object) -> None:
    fn(0, *args)


class _DeviceLoader:
    def __init__(self, loader: Any, device: torch.device, **_: object) -> None:
        self._loader, self._device = loader, device

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            yield _moved(batch, self._device)
            _sync()


class _ParallelLoader:
    def __init__(self, loader: Any, *_: object, **__: object) -> None:
        self._loader = loader

    def per_device_loader(self, device: torch.device) -> _DeviceLoader:
        return _DeviceLoader(self._loader, device)


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer


_MODULES: dict[str, dict[str, object]] = {
    "": {
        "device": _device,
        "devices": lambda: [_device()],
        "device_count": _answering(1),
        "sync": _sync,
        "step": _step,
        "compile": lambda f=None, **_: _step() if f is None else _step()(f),
        "launch": _spawn,
        "manual_seed": lambda seed, device=None: _tenun.manual_seed(seed),
    },
    ".amp": {
        "autocast": lambda device, enabled=True, dtype=None, **options: torch.autocast(
            "xla", dtype or torch.bfloat16, enabled, **options
        )
    },
    ".core": {},
    ".core.xla_model": {
        "xla_device": _device,
        "mark_step": _sync,
        "optimizer_step": _optimizer_step,
        "save": _save,
        "send_cpu_data_to_device": _moved,
        "wait_device_ops": lambda *_: _tenun.synchronize(),
        "set_rng_state": lambda seed, device=None: _tenun.manual_seed(seed),
        "add_step_closure": lambda closure, args=(), run_async=False: _closures.append(lambda: closure(*args)),
        "master_print": lambda *arguments, fd=None, flush=False: print(*arguments, file=fd, flush=flush),
        "mesh_reduce": lambda tag, data, reduce_fn: reduce_fn([data]),
        "rendezvous": lambda tag, payload=b"", replicas=(): [payload],
        "is_master_ordinal": _answering(True),
        "get_ordinal": _answering(0),
        "get_local_ordinal": _answering(0),
        "get_xla_supported_devices": _answering(["xla:0"]),
        "reduce_gradients": _answering(None),
        "xrt_world_size": _answering(1),
    },
    ".debug": {},
    ".debug.metrics": {},
    ".distributed": {},
    ".distributed.parallel_loader": {"MpDeviceLoader": _DeviceLoader, "ParallelLoader": _ParallelLoader},
    ".distributed.xla_multiprocessing": {"spawn": _spawn},
    ".runtime": {
        "world_size": _answering(1),
        "global_ordinal": _answering(0),
        "local_ordinal": _answering(0),
        "initialize_cache": _answering(None),
    },
    ".utils": {},
    ".utils.utils": {},
}


class _Module(types.ModuleType):
    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"`tenun run` has torch_xla's common calls for one device, and no {self.__name__}.{name}")


def _make_modules() -> None:
    for suffix, members in _MODULES.items():
        name = f"torch_xla{suffix}"
        module = sys.modules[name] = _Module(name)
        vars(module).update(members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None, is_package=True))
        if suffix:
            parent, _, child = name.rpartition(".")
            setattr(sys.modules[parent], child, module)


def _hide_from_packages() -> None:
    """One that found torch_xla would call much more of it."""
    find = importlib.util.find_spec

    def find_spec(name: str, package: str | None = None) -> importlib.machinery.ModuleSpec | None:
        is_hidden = name == "torch_xla" and not is_script(sys._getframe(1).f_code.co_filename)
        return None if is_hidden else find(name, package)

    importlib.util.find_spec = find_spec


_make_modules()
_hide_from_packages()
