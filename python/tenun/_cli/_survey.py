"""Finds the devices of this machine."""

import dataclasses
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable

import click
from rich.console import Console

from tenun import _core
from tenun._cli._child import Announce, ChildError, run_in_child


def time_limit_option(default: float) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--time-limit",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=default,
        show_default=True,
        metavar="SECONDS",
        help="How long a driver may take over one step before it counts as hung.",
    )


@dataclasses.dataclass(frozen=True)
class Device:
    driver: str
    index: int
    description: str
    ordinal: int  # Among the driver's devices with this description.
    driver_version: str
    memory_bytes: int
    is_hardware_gpu: bool
    types: tuple[str, ...]
    matrix_types: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.driver if self.driver == "cpu" else f"{self.driver}:{self.index}"

    def __str__(self) -> str:
        return f"{self.name} ({self.description})"


@dataclasses.dataclass
class Survey:
    devices: list[Device]
    absences: dict[str, str]  # For each driver without a device, the reason.


def make_console(stderr: bool = False) -> Console:
    """Drivers' words are never taken for markup, and a pipe gets whole lines."""
    console = Console(markup=False, emoji=False, highlight=False, stderr=stderr)
    if not console.is_terminal:
        console.width = 10_000
    return console


def drivers_of_interest() -> list[str]:
    """Leaves out `xla` unless JAX is installed, and `metal` unless this is a Mac, but not what TENUN_DEVICE names."""
    is_likely = {"xla": importlib.util.find_spec("jax") is not None, "metal": sys.platform == "darwin"}
    named = os.environ.get("TENUN_DEVICE", "").partition(":")[0]
    return [driver for driver in _core.driver_names() if is_likely.get(driver, True) or driver == named]


def survey(drivers: Iterable[str], time_limit: float) -> Survey:
    found = Survey([], {})
    for driver in drivers:
        try:
            found.devices += run_in_child(functools.partial(list_devices, driver), time_limit)
        except ChildError as error:
            found.absences[driver] = str(error)
    return found


def find_device(name: str, time_limit: float) -> Device:
    driver = name.partition(":")[0]
    if driver not in _core.driver_names():
        choices = ", ".join(_core.driver_names())
        raise click.BadParameter(f"'{name}' is none of {choices}, with an optional :N", param_hint="--device")
    found = survey([driver], time_limit)
    for device in found.devices:
        if name in (driver, f"{driver}:{device.index}"):
            return device
    reason = found.absences.get(driver) or f"the last of its kind is {found.devices[-1].name}"
    raise click.ClickException(f"there is no device '{name}': {reason}")


def list_devices(driver: str, announce: Announce) -> list[Device]:
    """Loads the driver, and so belongs in a child process."""
    announce("while listing devices")
    listed = _core.list_devices(driver)
    return [
        Device(
            driver=driver,
            index=index,
            description=info.description,
            ordinal=sum(other.description == info.description for other in listed[:index]),
            driver_version=info.driver,
            memory_bytes=info.memory_bytes,
            is_hardware_gpu=info.is_hardware_gpu,
            types=tuple(info.types),
            matrix_types=tuple(info.matrix_types),
        )
        for index, info in enumerate(listed)
    ]


def print_absences(console: Console, found: Survey) -> None:
    for driver, reason in found.absences.items():
        console.print(f"No {driver} device: {reason}", style="dim")
