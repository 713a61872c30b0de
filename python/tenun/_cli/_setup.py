"""`tenun setup`"""

import functools
import os
import sys
from pathlib import Path

import click
import numpy as np
from rich.console import Console
from rich.text import Text

from tenun import _core, tile
from tenun._cli._child import Announce, ChildError, run_in_child
from tenun._cli._setup_report import Verdict, write_report
from tenun._cli._survey import (
    Device,
    Survey,
    drivers_of_interest,
    find_device,
    list_devices,
    make_console,
    print_absences,
    survey,
    time_limit_option,
)

_PRODUCT = "function (A[M, K], B[K, N]) -> (C) { C[i, j : M, N] = +(A[i, k] * B[k, j]); }"


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Save the fastest device without asking.")
@click.option("--device", "name", metavar="NAME", help="Test this device alone, and save it if it passes.")
@click.option(
    "--report",
    is_flag=False,
    flag_value="tenun-report.md",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="[FILE]",
    help="Write the results, free of personal data, to FILE or tenun-report.md. Save a device only with --yes.",
)
@time_limit_option(60)
def setup(yes: bool, name: str | None, report: Path | None, time_limit: float) -> None:
    """Test and time each device, and save which one programs use."""
    saves = yes or report is None
    file = _core.settings_file() if saves else None
    if saves and file is None:
        raise click.ClickException("there is no folder for settings: set HOME or XDG_CONFIG_HOME")
    console = make_console()
    found = _find_candidates(name, time_limit, may_be_absent=report is not None)
    print_absences(console, found)

    if found.devices:
        console.print(f"The self-test includes this matrix product in Tile:\n  {_PRODUCT}")
    verdicts: dict[Device, Verdict] = {}
    for device in found.devices:
        if report:  # A driver may take the whole machine down, and the file then shows how far the tests came.
            write_report(report, found, verdicts)
        verdicts[device] = _try(device, console, time_limit)
    if report:
        write_report(report, found, verdicts)
        console.print(f"Wrote {report}. It has not been sent anywhere.")

    passed = [device for device in found.devices if not verdicts[device].problems]
    if not passed:
        raise click.ClickException("no device that was tested passed, so nothing was saved")
    if file is None:
        return
    # XLA on a CPU is for trying what is meant for a TPU: it compiles slowly, and for each shape.
    chosen = max(passed, key=lambda device: (device.driver != "xla" or device.is_hardware_gpu, verdicts[device].merit))
    if name is None:
        console.print(f"\nThe fastest device that passed is {chosen}.")
        chosen = chosen if yes else _ask(passed, chosen)

    try:
        _core.write_settings(file, _core.Settings(chosen.driver, chosen.description, chosen.ordinal))
    except RuntimeError as error:
        raise click.ClickException(str(error)) from None
    console.print(f"Saved {chosen} in {file}.")
    if override := os.environ.get("TENUN_DEVICE"):
        console.print(f"TENUN_DEVICE={override} overrides this choice while it is set.")


def _find_candidates(name: str | None, time_limit: float, may_be_absent: bool) -> Survey:
    if name is None:
        return survey(drivers_of_interest(), time_limit)
    try:
        return Survey([find_device(name, time_limit)], {})
    except click.ClickException as error:
        if isinstance(error, click.BadParameter) or not may_be_absent:
            raise
        return Survey([], {name.partition(":")[0]: error.message})


def _try(device: Device, console: Console, time_limit: float) -> Verdict:
    with console.status(Text(str(device))) as status:
        try:
            verdict = run_in_child(
                functools.partial(_examine, device), time_limit, lambda step: status.update(Text(f"{device}, {step}"))
            )
        except ChildError as error:
            verdict = Verdict([str(error)])
    if verdict.problems:
        console.print(Text.assemble(f"{device} ", ("failed", "bold red"), ":"))
        for problem in verdict.problems:
            console.print(f"  {problem}")
    else:
        console.print(Text.assemble(f"{device} ", ("passed", "green"), f": {verdict.rates}"))
    return verdict


def _examine(device: Device, announce: Announce) -> Verdict:
    if (device.name, device.description) not in [
        (d.name, d.description) for d in list_devices(device.driver, announce)
    ]:
        return Verdict(["the driver has changed its list of devices meanwhile"])
    announce("while opening the device")
    failures = _core.self_test(device.name, lambda operation: announce(f"while testing {operation}"))
    if failures:
        return Verdict([f"{failure.operation}: {failure.problem}" for failure in failures])
    announce("while testing the Tile matrix product")
    if problem := _multiply_in_tile(device):
        return Verdict([f"Tile matrix product: {problem}"])
    announce("while being timed")
    speed = _core.measure_speed(device.name)
    return Verdict([], speed.operations_per_second, speed.bytes_per_second)


def _multiply_in_tile(device: Device) -> str | None:
    """Takes the way of a user's program, and so settles which device this process uses."""
    os.environ.update(TENUN_DEVICE=device.name, TENUN_TUNE_SECONDS="0")
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-8, 9, shape) for shape in [(45, 61), (61, 37)])
    got, wanted = tile(_PRODUCT)(a.astype(np.float32), b.astype(np.float32)), a @ b
    for row, column in np.argwhere(got != wanted):
        return f"C[{row}, {column}] is {got[row, column]}, not {wanted[row, column]}"
    return None


def _ask(passed: list[Device], proposed: Device) -> Device:
    if not (sys.stdin and sys.stdin.isatty()):
        raise click.ClickException("nothing was saved, as there is no terminal to ask at: give --yes or --device")
    by_name = {device.name: device for device in passed}
    return by_name[click.prompt("Device to save", default=proposed.name, type=click.Choice(list(by_name)))]
