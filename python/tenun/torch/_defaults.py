"""Corrects what PyTorch's Python assumes of any added device."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

_Function = Callable[..., Any]


def without_added_device(real_torch: Any) -> ModuleType:
    """`torch`, as a module sees it that is not to know the device's name.

    The Transformer layers then take their ordinary path on the device, and their fast path wherever they did before.
    Their methods stay PyTorch's own, which TorchScript and `torch.compile` read.
    """
    registration = _overlay(real_torch.utils.backend_registration, _privateuse1_backend_name="privateuseone")
    return _overlay(real_torch, utils=_overlay(real_torch.utils, backend_registration=registration))


def _overlay(module: ModuleType, **members: object) -> ModuleType:
    overlay = ModuleType(module.__name__)
    vars(overlay).update(members, __getattr__=functools.partial(getattr, module))
    return overlay


def other_accelerator(available_type: Callable[[], str | None]) -> Callable[[], str | None]:
    """With none, `DataParallel` only calls its module, which is all that one device needs."""

    def other_type() -> str | None:
        kind = available_type()
        return None if kind == "tenun" else kind

    return other_type


def other_kinds(kinds: Callable[[], list[str]]) -> Callable[[], list[str]]:
    return lambda: [kind for kind in kinds() if kind != "tenun"]


def serve_other_devices(configure: _Function) -> _Function:
    @functools.wraps(configure)
    def configure_for_all(self: Any, backend: str) -> None:
        configure(self, backend)
        backends: Any = torch.distributed.Backend
        if backend != backends.UNDEFINED:
            return
        kinds = ["cpu", torch._utils._get_available_device_type()]  # type: ignore[no-untyped-call]
        defaults = backends.default_device_backend_map
        others = {kind: backends(defaults[kind]) for kind in kinds if kind in defaults}
        self.device_backend_map = others | self.device_backend_map

    return configure_for_all


def bind_no_device(make_group: _Function) -> _Function:
    @functools.wraps(make_group)
    def make_unbound(*arguments: object, **options: object) -> Any:
        if getattr(options.get("device_id"), "type", None) == "tenun":
            del options["device_id"]
        return make_group(*arguments, **options)

    return make_unbound


def needs_no_initializing(_: Callable[[], bool]) -> Callable[[], bool]:
    """Fake tensors initialize real devices only if one is available, and this one has no need of it."""
    return lambda: False


def captures_no_graphs(_: _Function) -> _Function:
    return lambda optimizer: None


def compile_on_device(inductor: _Function) -> _Function:
    @functools.wraps(inductor)
    def compile_anywhere(self: Any, module: Any, examples: list[object], **options: object) -> Any:
        from tenun.torch import _compile  # It imports Dynamo, which takes a second.

        if "tenun" in _compile.device_types(module):
            return _compile.compile_graph(module, examples)
        return inductor(self, module, examples, **options)

    return compile_anywhere


def sum_losses_as_on_host(adjust: _Function) -> _Function:
    @functools.wraps(adjust)
    def adjust_as_on_host(*arguments: object, **options: object) -> Any:
        if getattr(options.get("device"), "type", None) == "tenun":
            options["device"] = torch.device("cpu")
        return adjust(*arguments, **options)

    return adjust_as_on_host
