"""`tenun devices`"""

import os

import click
from rich.table import Table

from tenun import _core
from tenun._cli._survey import Device, drivers_of_interest, make_console, print_absences, survey, time_limit_option


@click.command()
@time_limit_option(60)
def devices(time_limit: float) -> None:
    """List the devices, and say what to install for each driver that is absent."""
    console = make_console()
    found = survey(drivers_of_interest(), time_limit)
    table = Table.grid(padding=(0, 2, 1, 0))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for device in found.devices:
        table.add_row(device.name, _details(device))
    console.print(table)
    console.print()
    print_absences(console, found)
    console.print(_choice(found.devices))


def _details(device: Device) -> str:
    hardware = "accelerator" if device.driver == "xla" else "GPU"
    kind = hardware if device.is_hardware_gpu else "CPU" if device.driver == "cpu" else "software"
    lines = [
        f"{device.description} ({kind}, {device.memory_bytes / 2**30:.1f} GiB)",
        f"Driver: {device.driver_version}",
        f"Types: {' '.join(device.types)}",
    ]
    if device.matrix_types:
        lines.append(f"Matrix units: {' '.join(device.matrix_types)}")
    return "\n".join(lines)


def _choice(found: list[Device]) -> str:
    if name := os.environ.get("TENUN_DEVICE"):
        names = {"reference:0", *(device.name for device in found)}
        return f"TENUN_DEVICE chooses {name}{'' if names & {name, f'{name}:0'} else ', which is not there'}."
    file = _core.settings_file()
    try:
        saved = _core.read_settings(file) if file else None
    except RuntimeError as error:
        raise click.ClickException(str(error)) from None
    if saved is None:
        return "No choice is saved, so programs take a GPU that passes a quick self-test, or else the CPU."
    for device in found:
        is_same = (device.description, device.ordinal) == (saved.description, saved.ordinal)
        if device.driver == saved.driver and (is_same or device.driver == "cpu"):
            return f"{file} chooses {device}."
    return f"{file} chooses {saved.description} on {saved.driver}, which is not there. Run `tenun setup` again."
