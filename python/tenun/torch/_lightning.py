"""The accelerator "tenun" for Lightning's `Trainer` and for Fabric."""

import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from tenun.torch import _device_module, _libraries, _on_import

_Function = Callable[..., Any]

# Each is also published by itself, under the second name.
TRAINERS = ("lightning.pytorch", "pytorch_lightning")
FABRICS = ("lightning.fabric", "lightning_fabric")


class _Accelerator:
    """Becomes an accelerator together with a package's base class."""

    package: str
    _resident: torch.nn.Module | None = None

    def setup(self, trainer: Any) -> None:
        model = trainer.lightning_module
        self._resident = model if any(weight.device.type == "tenun" for weight in model.parameters()) else None

    def teardown(self) -> None:
        """A `Trainer` has just moved the model to the CPU. One that came from the device goes back."""
        if self._resident is not None:
            self._resident.to("tenun")
        self._resident = None

    def setup_device(self, device: torch.device) -> None:
        if device.type != "tenun":
            raise ValueError(f'the accelerator "tenun" has a strategy for {device}. Give that the device "tenun".')

    def get_device_stats(self, device: object) -> dict[str, Any]:
        return dict(_device_module.memory_stats())

    @staticmethod
    def parse_devices(devices: object) -> int:
        """The number of processes, each of which opens a device of its own."""
        if devices in (-1, "-1", [0], (0,), "0,"):
            return 1
        if not str(devices).isdigit() or int(str(devices)) == 0:
            raise ValueError(f'the accelerator "tenun" takes a number of processes as `devices`, and not {devices!r}')
        return int(str(devices))

    @staticmethod
    def get_parallel_devices(devices: int) -> list[torch.device]:
        return [torch.device("tenun", 0)] * devices

    @staticmethod
    def auto_device_count() -> int:
        return 1

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return "tenun"

    def __reduce__(self) -> tuple[_Function, tuple[str]]:
        return _make, (self.package,)


def register() -> None:
    for package in (*TRAINERS, *FABRICS):
        _on_import.call(f"{package}.accelerators", functools.partial(_register, package))


def _register(package: str, accelerators: ModuleType) -> None:
    registry = vars(accelerators).get("AcceleratorRegistry", vars(accelerators).get("ACCELERATOR_REGISTRY"))
    if registry is None:
        return
    registry.register("tenun", _class_for(package), description="Tenun", override=True)
    if _libraries.finds_cuda:  # Its own for `mps` insists on an Arm processor.
        registry.register("mps", accelerators.CUDAAccelerator, description="Tenun", override=True)


@functools.cache
def _class_for(package: str) -> type:
    base = importlib.import_module(f"{package}.accelerators").Accelerator
    return type("TenunAccelerator", (_Accelerator, base), {"package": package})


def _make(package: str) -> object:
    return _class_for(package)()


def choose_accelerator(choose: Callable[[], str]) -> object:
    return staticmethod(_libraries.name_the_device(choose))


def choose_strategy(choose: _Function) -> _Function:
    @functools.wraps(choose)
    def choose_on_device(connector: Any) -> Any:
        strategy = choose(connector)
        if isinstance(connector.accelerator, _Accelerator) and not isinstance(strategy, str):
            return type(strategy)(device=torch.device("tenun", 0))
        return strategy

    return choose_on_device


def list_cuda_devices(list_devices: _Function) -> _Function:
    @functools.wraps(list_devices)
    def list_only_cuda(strategy: Any) -> Any:
        return None if strategy.root_device.type == "tenun" else list_devices(strategy)

    return list_only_cuda


def choose_precision(choose: _Function) -> _Function:
    @functools.wraps(choose)
    def choose_on_device(connector: Any) -> Any:
        if not isinstance(connector.accelerator, _Accelerator):
            return choose(connector)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler is enabled, but CUDA is not available")
            plugin = choose(connector)
        is_users = any(plugin is option for option in vars(connector).values())
        if is_users or getattr(plugin, "device", None) != "cuda":
            return plugin
        return type(plugin)(plugin.precision, "tenun")

    return choose_on_device
