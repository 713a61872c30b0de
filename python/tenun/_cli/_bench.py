"""`tenun bench`"""

import dataclasses
import functools
import importlib.util
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click
from rich.console import Console
from rich.text import Text

from tenun import _core
from tenun._bench import measure
from tenun._bench.job import BUILT_IN, Job, Kind, Prepared
from tenun._cli import _bench_report as report
from tenun._cli._child import Announce, ChildError, run_in_child
from tenun._cli._survey import find_device, make_console, survey, time_limit_option

_Result = TypeVar("_Result")

_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _parse_sizes(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    matches = [re.fullmatch(r"(.+)=([0-9]{1,9})", text) for text in given]
    if not all(matches):
        raise click.BadParameter("it takes a name and a whole number, such as sequence_length=64")
    return {match[1]: int(match[2]) for match in matches if match}


@click.command()
@click.argument("network", nargs=-1, required=True, metavar="NETWORK")
@click.option("--examples", "-n", type=click.IntRange(1), help="How many to time.  [default: three seconds' worth]")
@click.option("--batch-size", "-b", type=click.IntRange(1), help="[default: 1, or 8 with --train]")
@click.option("--train", is_flag=True, help="Time steps of training instead of inference.")
@click.option("--half", is_flag=True, help="Use mixed precision, with float16.")
@click.option("--bits", type=click.Choice(["4", "8", "16", "32"]), help="Of a language model's weights.  [default: 16]")
@click.option("--device", "names", metavar="NAME", multiple=True, help="A device, or `all`. May be repeated.")
@click.option("--peers", is_flag=True, help="Also time PyTorch's own devices, or ONNX Runtime and OpenVINO.")
@click.option("--size", "sizes", metavar="NAME=N", multiple=True, callback=_parse_sizes, help="Of an ONNX dimension.")
@click.option("--profile", is_flag=True, help="List the kernels by time.")
@click.option("--trace", type=_NEW_FILE, help="Profile, and write a trace that Perfetto opens.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@time_limit_option(1800)
def bench(
    network: tuple[str, ...],
    examples: int | None,
    batch_size: int | None,
    train: bool,
    half: bool,
    bits: str | None,
    names: tuple[str, ...],
    peers: bool,
    sizes: dict[str, int],
    profile: bool,
    trace: Path | None,
    as_json: bool,
    time_limit: float,
) -> None:
    """Time a network, and check its results.

    NETWORK is mobilenet, resnet50, vgg16, lstm or transformer; `keras NAME`, for one of Keras's applications; an
    .onnx file; or a language model, as OWNER/NAME on Hugging Face or as a folder. The exit status is 1 if a device
    fails.
    """
    kind, name = _identify(network)
    if kind == "onnx" and (train or half):
        raise click.UsageError("an ONNX model runs as it was saved, so --train and --half do not apply")
    if kind == "llm" and (train or half or examples or batch_size):
        raise click.UsageError("--train, --half, --examples and --batch-size do not apply to a language model")
    if kind != "llm" and bits:
        raise click.UsageError("--bits is for language models")
    if kind != "onnx" and sizes:
        raise click.UsageError("--size is for ONNX models")
    if trace and not trace.parent.is_dir():
        raise click.BadParameter(f"there is no folder '{trace.parent}'", param_hint="--trace")
    devices = _choose_devices(names, time_limit)
    with tempfile.TemporaryDirectory(prefix="tenun-bench-") as folder:
        batch = batch_size or (8 if train else 1)
        job = Job(kind, name, batch, examples, train, half, sizes, Path(folder), int(bits or 16))
        session = _Session(make_console(stderr=True), time_limit)
        try:
            prepared = session.run(name, functools.partial(measure.prepare, job))
        except ChildError as error:
            raise click.ClickException(str(error)) from None
        job = _with_actual_batch(job, prepared, batch_size)
        rows = [session.row(job, prepared, device, None, profile or trace is not None) for device in devices]
        rows += [session.row(job, prepared, None, peer, False) for peer in prepared.peers if peers]
    if as_json:
        click.echo(json.dumps(report.as_json(job, prepared, rows), indent=2))
    else:
        report.show(make_console(), job, prepared, rows)
    if trace is not None:
        trace.write_text(json.dumps(report.as_trace(rows)))
    sys.exit(1 if any(row.problem and not row.is_peer for row in rows) else 0)


def _identify(words: tuple[str, ...]) -> tuple[Kind, str]:
    name = re.sub("[-_]", "", words[0].lower())
    if len(words) == 2 and name == "keras":
        _require("torch", "keras")
        return "keras", words[1]
    if len(words) == 1:
        [word] = words
        path = Path(word)
        if name in BUILT_IN:
            _require("torch")
            return "torch", name
        if name.endswith(".safetensors") or Path(name).name == "config.json":
            raise click.UsageError(f"for a language model, give the folder that holds '{word}'")
        if path.is_dir() and not (path / "config.json").is_file():
            raise click.UsageError(f"the folder '{word}' has no config.json, so it holds no language model")
        if name.endswith(".onnx") or path.is_file():
            return "onnx", word
        if path.is_dir() or re.fullmatch(r"\w[\w.-]*/[\w.-]+", word):
            _require("torch", "transformers")
            return "llm", word
    others = "`keras NAME`, an .onnx file and a language model's OWNER/NAME or folder"
    raise click.UsageError(f"'{' '.join(words)}' is none of {', '.join(BUILT_IN)}, {others}")


def _require(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise click.ClickException(f"this network needs the package {package}. An .onnx file needs none.")


def _choose_devices(names: tuple[str, ...], time_limit: float) -> list[str | None]:
    """None stands for the device that any program would get."""
    if "all" in names:
        return [device.name for device in survey(_core.driver_names(), time_limit).devices]
    return [name if name == "cpu" else find_device(name, time_limit).name for name in names] or [None]


def _with_actual_batch(job: Job, prepared: Prepared, asked: int | None) -> Job:
    """An ONNX model may fix its own."""
    actual = next((shape[0] for shape in prepared.inputs.values() if shape), 1) or 1
    if asked not in (None, actual):
        raise click.ClickException(f"the model's first input has a batch size of {actual}, so it cannot be {asked}")
    return dataclasses.replace(job, batch_size=actual)


@dataclasses.dataclass
class _Session:
    console: Console
    time_limit: float

    def run(self, label: str, work: Callable[[Announce], _Result]) -> _Result:
        """Shows each step on a terminal, and elsewhere the first of each kind."""
        shown: set[str] = set()

        def show(step: str) -> None:
            line = f"{label}: {step.removeprefix('while ')}"
            status.update(Text(line))
            if not self.console.is_terminal and (kind := step.rstrip("0123456789")) not in shown:
                shown.add(kind)
                self.console.print(line)

        with self.console.status(Text(label)) as status:
            return run_in_child(work, self.time_limit, show)

    def row(self, job: Job, prepared: Prepared, device: str | None, peer: str | None, profiles: bool) -> report.Row:
        row = report.Row(peer or device or "tenun", is_peer=peer is not None)
        try:
            row.timing = self.run(row.name, functools.partial(measure.time_job, job, device, peer))
            row.name = row.timing.device
            if prepared.expected is not None and isinstance(row.timing.speed, measure.Steps):
                row.verdict = measure.compare(row.timing.speed, prepared.expected, prepared.reference)
            # An ONNX model's outputs, such as labels, may hide a wrong operation.
            needs_check = row.verdict is None or (job.kind == "onnx" and not row.problem)
            if peer is None and needs_check:
                checked = self.run(row.name, functools.partial(measure.check, job, row.name))
                row.verdict = checked if checked.problem or row.verdict is None else row.verdict
            if profiles:
                row.profile = self.run(row.name, functools.partial(measure.profile, job, row.name))
        except ChildError as error:
            row.error = str(error)
        return row
