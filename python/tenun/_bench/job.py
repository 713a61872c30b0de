"""What is to be measured."""

import dataclasses
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import numpy.typing as npt

Array = npt.NDArray[Any]
# Uploads a batch, runs it, and reads back the outputs or the loss.
Step = Callable[[], list[Array]]
# Says what is being done, which also restarts the time limit.
Announce = Callable[[str], None]

Kind = Literal["torch", "keras", "onnx", "llm"]
BUILT_IN = ("mobilenet", "resnet50", "vgg16", "lstm", "transformer")


@dataclasses.dataclass(frozen=True)
class Job:
    kind: Kind
    network: str
    batch_size: int
    examples: int | None
    train: bool
    half: bool
    sizes: dict[str, int]  # Of an ONNX model's named dimensions.
    folder: Path  # For what `prepare` leaves to the runners.
    bits: int = 16  # Of a language model's weights.

    @property
    def front_end(self) -> "FrontEnd":
        return cast(FrontEnd, importlib.import_module(f"tenun._bench.with_{self.kind}"))

    @property
    def is_compared_with_torch(self) -> bool:
        """In training and in half precision, a deep network magnifies rounding until it would hide a fault."""
        return self.kind in ("torch", "keras") and not (self.train or self.half)


@dataclasses.dataclass(frozen=True)
class Prepared:
    inputs: dict[str, tuple[int, ...]]
    peers: list[str]  # Those that are installed.
    expected: list[Array] | None = None
    reference: str = "PyTorch's CPU kernels"  # What gave the expected outputs.


@dataclasses.dataclass(frozen=True)
class TokenRates:
    """Each is a number of tokens a second."""

    read: float
    written: float
    written_compiled: float | None


class FrontEnd(Protocol):
    def prepare(self, job: Job) -> Prepared: ...

    def make_step(self, job: Job, peer: str | None) -> Step:
        """On Tenun, if there is no peer."""
