"""The passes over a job. Each needs a process of its own, so that none slows another or adds to its memory."""

import dataclasses
import importlib
import math
import os
import time

import numpy as np

from tenun import _core
from tenun._bench.job import Announce, Array, Job, Prepared, Step, TokenRates
from tenun._bench.memory import peak_process_bytes

# Of the largest expected element. Rounding alone gives a hundredth of this or less.
TOLERANCE = 1e-3
_WARM_UP_STEPS = 3
_FEWEST_STEPS = 3
_SECONDS = 3
_PROFILED_STEPS = 5


@dataclasses.dataclass
class Steps:
    outputs: list[Array]  # Of the first and the last.
    first_seconds: float
    seconds: list[float]


@dataclasses.dataclass
class Timing:
    device: str
    speed: Steps | TokenRates
    compile_seconds: float | None
    process_bytes: int
    device_bytes: int | None
    fallbacks: dict[str, int]
    kernels_on_host: int


@dataclasses.dataclass
class Verdict:
    largest_error: float
    problem: str | None = None


@dataclasses.dataclass
class Launch:
    kernel: str
    description: str
    operations: float
    bytes: float
    start: float
    seconds: float


@dataclasses.dataclass
class Profile:
    steps: int
    launches: list[Launch]
    operations_per_second: float
    bytes_per_second: float


def prepare(job: Job, announce: Announce) -> Prepared:
    os.environ["TENUN_DEVICE"] = "cpu"
    announce("while preparing the network")
    return job.front_end.prepare(job)


def time_job(job: Job, device: str | None, peer: str | None, announce: Announce) -> Timing:
    _configure(device, "0", announce)
    if job.kind == "llm":
        speed = importlib.import_module("tenun._bench.with_llm").time_tokens(job, peer, announce)
    else:
        speed = _time_steps(job, job.front_end.make_step(job, peer), announce)
    counts = _core.stats()
    return Timing(
        device=peer or _core.device_name(),
        speed=speed,
        compile_seconds=None if peer else _core.seconds_compiling(),
        process_bytes=peak_process_bytes(),
        device_bytes=_core.peak_device_bytes() or None,  # Peers and `xla` allocate for themselves.
        fallbacks=counts["fallbacks"],
        kernels_on_host=counts["kernels_on_host"],
    )


def largest_error(outputs: list[Array], expected: list[Array]) -> float:
    return max(_error_of(ours, right) for ours, right in zip(outputs, expected, strict=True))


def compare(steps: Steps, expected: list[Array], reference: str) -> Verdict:
    error = largest_error(steps.outputs, 2 * expected)
    if error <= TOLERANCE:
        return Verdict(error)
    return Verdict(error, f"its outputs differ from those of {reference} by {error:.1e} of the largest")


def check(job: Job, device: str, announce: Announce) -> Verdict:
    _configure(device, "sample", announce)
    step = job.front_end.make_step(job, None)
    try:
        _warm_up(step, lambda _: announce("while checking the results"))
    except RuntimeError as error:
        return Verdict(_core.largest_checked_error(), str(error))
    _, unchecked, _ = _core.check_counts()
    return Verdict(_core.largest_checked_error(), "there was no room to check it" if unchecked else None)


def profile(job: Job, device: str, announce: Announce) -> Profile:
    announce("while measuring the device's peak")
    speed = _core.measure_speed(device)
    _core.start_profile()
    _configure(device, "0", announce)
    step = job.front_end.make_step(job, None)
    _warm_up(step, announce)
    _core.take_profile()
    for _ in range(_PROFILED_STEPS):
        announce("while profiling")
        step()
    launches = [
        Launch(x.kernel, x.description, x.operations, x.bytes, x.start, x.seconds) for x in _core.take_profile()
    ]
    return Profile(_PROFILED_STEPS, launches, speed.operations_per_second, speed.bytes_per_second)


def _error_of(ours: Array, right: Array) -> float:
    """For floats, the largest difference over the largest right value. For other types, the share that differ."""
    if ours.shape != right.shape:
        return math.inf
    if right.dtype.kind != "f":
        return int(np.count_nonzero(ours != right)) / max(right.size, 1)
    is_finite = np.isfinite(right)
    if not np.array_equal(ours[~is_finite], right[~is_finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(ours[is_finite] - right[is_finite]).max(initial=0))
    scale = float(np.abs(right[is_finite]).max(initial=0)) or 1.0
    return math.inf if math.isnan(difference) else difference / scale


def _configure(device: str | None, check_mode: str, announce: Announce) -> None:
    os.environ["TENUN_CHECK"] = check_mode
    # After runs at other sizes, this one would start on a symbolic plan, and compile its own amid the timed steps.
    os.environ["TENUN_DISABLE"] = os.environ.get("TENUN_DISABLE", "") + ",remember_sizes"
    if device:
        os.environ["TENUN_DEVICE"] = device
    announce("while loading the network")


def _time_steps(job: Job, step: Step, announce: Announce) -> Steps:
    outputs, first = _warm_up(step, announce)
    count = math.ceil(job.examples / job.batch_size) if job.examples else None
    seconds: list[float] = []
    began, announced = time.perf_counter(), -math.inf
    while len(seconds) < (count or _FEWEST_STEPS) or (count is None and time.perf_counter() - began < _SECONDS):
        if time.perf_counter() - announced > 0.5:
            announce(f"while timing example {len(seconds) * job.batch_size + 1}")
            announced = time.perf_counter()
        start = time.perf_counter()
        latest = step()
        seconds.append(time.perf_counter() - start)
    return Steps(outputs + latest, first, seconds)


def _warm_up(step: Step, announce: Announce) -> tuple[list[Array], float]:
    """Gives the results and the time of the first step."""
    announce("while compiling")
    start = time.perf_counter()
    results = step()
    first = time.perf_counter() - start
    for _ in range(_WARM_UP_STEPS - 1):
        announce("while warming up")
        step()
    return results, first
