"""The file that `tenun setup --report` writes: Markdown, to be pasted into a bug report."""

import dataclasses
import os
import platform
import re
import textwrap
from pathlib import Path

import click

from tenun import _core
from tenun._cli._anonymize import anonymize
from tenun._cli._survey import Device, Survey

_TITLE = "# Report of `tenun setup`"


@dataclasses.dataclass
class Verdict:
    problems: list[str]
    operations_per_second: float = 0
    bytes_per_second: float = 0

    @property
    def merit(self) -> float:
        """Networks are bound by both rates, so twice the one counts for as much as twice the other."""
        return self.operations_per_second * self.bytes_per_second

    @property
    def rates(self) -> str:
        return f"{self.operations_per_second / 1e9:,.1f} GFLOP/s, {self.bytes_per_second / 1e9:,.1f} GB/s"


def write_report(file: Path, found: Survey, verdicts: dict[Device, Verdict]) -> None:
    """Replaces an earlier report, and no other file."""
    sections = [_TITLE, _describe_system()]
    sections += [_describe_device(device, verdicts.get(device)) for device in found.devices]
    sections += [f"## No {driver} device\n\n{_quote(reason)}" for driver, reason in found.absences.items()]
    try:
        with file.open("w" if _is_report(file) else "x", encoding="utf-8", errors="replace") as stream:
            stream.write("\n\n".join(sections) + "\n")
    except FileExistsError:
        raise click.ClickException(f"{file} exists and is not a report: name another file after --report") from None
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None


def _is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(_TITLE)) == _TITLE.encode()


def _describe_system() -> str:
    # Whoever builds a kernel may put any name after its number.
    release = re.split(r"[^\d.]", platform.mac_ver()[0] or platform.win32_ver()[1] or platform.release())[0]
    cores, memory = _core.host_resources()
    variables = sorted(name for name in os.environ if name.startswith("TENUN_"))
    return "\n".join(
        [
            f"- Tenun {_core.version}, Python {platform.python_version()}",
            f"- {platform.system()} {release} on {platform.machine()}, {cores} cores, {memory / 2**30:.0f} GiB",
            f"- Variables that are set: {anonymize(', '.join(variables)) or 'none'}",
        ]
    )


def _describe_device(device: Device, verdict: Verdict | None) -> str:
    kind = "hardware" if device.is_hardware_gpu or device.driver == "cpu" else "software"
    facts = [
        f"{device.description} ({kind}, {device.memory_bytes / 2**30:.1f} GiB)",
        f"Driver: {device.driver_version}",
        f"Types: {' '.join(device.types)}",
        f"Matrix units: {' '.join(device.matrix_types) or 'none'}",
    ]
    if verdict is None:
        outcome = "Its test did not finish."
    elif verdict.problems:
        outcome = "Failed:\n\n" + "\n".join(map(_quote, verdict.problems))
    else:
        outcome = f"Passed: {verdict.rates}"
    return "\n\n".join([f"## {device.name}", "\n".join(map(_quote, facts)), outcome])


def _quote(words: str) -> str:
    """All that a driver has said passes through here. Indented, it is not taken for Markdown."""
    return textwrap.indent(anonymize(words), "    ")
