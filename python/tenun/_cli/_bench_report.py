"""The results of `tenun bench`: as tables, as JSON, and as a trace."""

import collections
import dataclasses
import math
import statistics
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tenun._bench.job import Job, Prepared, TokenRates
from tenun._bench.measure import Profile, Timing, Verdict

_KERNELS_SHOWN = 25

# For each figure: its heading, the factor from its unit in JSON, and its format.
_COMPILING = {"compile_seconds": ("Compile\ns", 1.0, ".2f")}
_STEPS = {"latency_seconds": ("Latency\nms", 1e3, ",.2f"), "examples_per_second": ("Examples\na second", 1.0, ",.1f")}
_TOKENS = {
    "read_per_second": ("Read\ntok/s", 1.0, ",.0f"),
    "written_per_second": ("Written\ntok/s", 1.0, ",.1f"),
    "written_compiled_per_second": ("Compiled\ntok/s", 1.0, ",.1f"),
}
_MEMORY = {"device_bytes": ("Device\nMiB", 2**-20, ",.0f"), "process_bytes": ("Process\nMiB", 2**-20, ",.0f")}


@dataclasses.dataclass
class Row:
    name: str
    is_peer: bool
    timing: Timing | None = None
    verdict: Verdict | None = None
    profile: Profile | None = None
    error: str | None = None

    @property
    def problem(self) -> str | None:
        return self.error or (self.verdict.problem if self.verdict else None)

    @property
    def correctness(self) -> str | None:
        return "FAIL" if self.problem else "PASS" if self.verdict else None


@dataclasses.dataclass
class _Kernel:
    """Its launches in an average step."""

    kernel: str
    description: str
    launches: float
    seconds: float
    share_of_time: float
    share_of_peak_operations: float
    share_of_peak_bytes: float


def show(console: Console, job: Job, prepared: Prepared, rows: list[Row]) -> None:
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in prepared.inputs.items())
    work = f"{'training' if job.train else 'inference'}{' in half precision' if job.half else ''}"
    console.print(f"{job.network}, {f'{job.bits} bits' if job.kind == 'llm' else work}, {inputs}\n")
    columns = _COMPILING | (_TOKENS if job.kind == "llm" else _STEPS) | _MEMORY
    table = _table("Device", *(heading for heading, _, _ in columns.values()))
    table.add_column("Result and\nlargest error")
    for row in rows:
        figures = _figures(job, row.timing) if row.timing else {}
        cells = [
            "" if figures.get(key) is None else format(figures[key] * factor, form)
            for key, (_, factor, form) in columns.items()
        ]
        verdict = Text.assemble((row.correctness or "", "bold red" if row.problem else "green"))
        table.add_row(row.name, *cells, verdict + (f" {row.verdict.largest_error:.1e}" if row.verdict else ""))
    console.print(table)
    if job.kind == "onnx" and any(row.verdict for row in rows):
        compared = "alone" if prepared.expected is None else f"and against {prepared.reference}"
        console.print(f"\nThe results were checked in check mode {compared}.")
    for row in rows:
        if row.problem:
            console.print(f"\n{row.name} failed: {row.problem}")
        if row.timing and row.timing.fallbacks:
            console.print(f"\n{row.name} left {', '.join(row.timing.fallbacks)} to PyTorch's CPU kernels.")
        if row.timing and row.timing.kernels_on_host:
            console.print(f"\n{row.name} moved {row.timing.kernels_on_host} launches to the CPU.")
        if row.profile:
            _show_profile(console, row.name, row.profile)


def as_json(job: Job, prepared: Prepared, rows: list[Row]) -> dict[str, object]:
    def result(row: Row) -> dict[str, object]:
        error = row.verdict.largest_error if row.verdict else math.nan
        return {
            "device": row.name,
            "peer": row.is_peer,
            "correctness": row.correctness,
            "largest_error": error if math.isfinite(error) else None,
            "problem": row.problem,
            **(_figures(job, row.timing) if row.timing else {}),
            **({"kernels": [dataclasses.asdict(kernel) for kernel in _kernels(row.profile)]} if row.profile else {}),
        }

    settings = {"network": job.network, "train": job.train, "half": job.half, "batch_size": job.batch_size}
    if job.kind == "llm":
        settings["bits"] = job.bits
    settings["compared_with"] = None if prepared.expected is None else prepared.reference
    return {**settings, "inputs": prepared.inputs, "results": [result(row) for row in rows]}


def as_trace(rows: list[Row]) -> dict[str, object]:
    """In the Trace Event format, with a process for each device."""
    events: list[dict[str, object]] = []
    for number, row in enumerate(rows, 1):
        launches = row.profile.launches if row.profile else []
        track = {"pid": number, "tid": number}
        events += [{"ph": "M", "name": "process_name", **track, "args": {"name": row.name}}] if launches else []
        for launch in launches:
            times = {"ts": (launch.start - launches[0].start) * 1e6, "dur": launch.seconds * 1e6}
            details = {"kernel": launch.kernel, "operations": launch.operations, "bytes": launch.bytes}
            events.append({"ph": "X", "name": launch.description, **track, **times, "args": details})
    return {"traceEvents": events}


def _figures(job: Job, timing: Timing) -> dict[str, Any]:
    speed = timing.speed
    if isinstance(speed, TokenRates):
        figures = {f"{name}_per_second": rate for name, rate in dataclasses.asdict(speed).items()}
    else:
        examples = len(speed.seconds) * job.batch_size
        figures = {
            "examples": examples,
            "first_step_seconds": speed.first_seconds,
            "latency_seconds": statistics.median(speed.seconds),
            "examples_per_second": examples / sum(speed.seconds),
        }
    return {
        **figures,
        "compile_seconds": timing.compile_seconds,
        "device_bytes": timing.device_bytes,
        "process_bytes": timing.process_bytes,
        "fallbacks": timing.fallbacks,
        "kernels_on_host": timing.kernels_on_host,
    }


def _kernels(profile: Profile) -> list[_Kernel]:
    groups = collections.defaultdict(list)
    for launch in profile.launches:
        groups[launch.kernel, launch.description].append(launch)
    total = sum(launch.seconds for launch in profile.launches)
    kernels = []
    for (kernel, description), launches in groups.items():
        seconds = sum(launch.seconds for launch in launches)
        operations = sum(launch.operations for launch in launches) / seconds / profile.operations_per_second
        traffic = sum(launch.bytes for launch in launches) / seconds / profile.bytes_per_second
        per_step = len(launches) / profile.steps, seconds / profile.steps
        kernels.append(_Kernel(kernel, description, *per_step, seconds / total, operations, traffic))
    return sorted(kernels, key=lambda kernel: -kernel.seconds)


def _show_profile(console: Console, name: str, profile: Profile) -> None:
    kernels = _kernels(profile)
    if not kernels:
        console.print(f"\n{name} runs whole graphs, so it has no kernels to list.")
        return
    peak = f"{profile.operations_per_second / 1e9:,.1f} GFLOP/s and {profile.bytes_per_second / 1e9:,.1f} GB/s"
    console.print(f"\nThe kernels of a step on {name}, whose peak is {peak}\n")
    table = _table("Kernel", "Runs", "ms", "Of the\ntime", "Of peak\nFLOP/s", "Of peak\nB/s")
    for kernel in kernels[:_KERNELS_SHOWN]:
        shares = kernel.share_of_time, kernel.share_of_peak_operations, kernel.share_of_peak_bytes
        table.add_row(kernel.description, *_totals([kernel]), *(f"{share:.0%}" for share in shares))
    if rest := kernels[_KERNELS_SHOWN:]:
        table.add_row(f"{len(rest)} others", *_totals(rest), f"{sum(kernel.share_of_time for kernel in rest):.0%}")
    table.add_row("All", *_totals(kernels), style="bold")
    console.print(table)


def _totals(kernels: list[_Kernel]) -> tuple[str, str]:
    return f"{sum(k.launches for k in kernels):g}", f"{sum(k.seconds for k in kernels) * 1e3:,.3f}"


def _table(first: str, *figures: str) -> Table:
    return Table(first, *(Column(heading, justify="right") for heading in figures), box=None, pad_edge=False)
