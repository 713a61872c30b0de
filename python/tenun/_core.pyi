from collections.abc import Callable
from pathlib import Path

from tenun import _Stats
from tenun._tile import _arrays as _tile
from tenun.onnx._arrays import Packed

version: str

def stats() -> _Stats: ...
def open_device() -> None: ...
def begin_step() -> None: ...
def cut() -> None: ...
def wait() -> None: ...
def settle() -> None: ...
def check_counts() -> tuple[int, int, int]: ...
def largest_checked_error() -> float: ...
def replay_fault(folder: Path, /) -> str | None: ...
def add_framework(prefix: str, /) -> None: ...
def add_library(prefix: str, /) -> None: ...

class DeviceInfo:
    description: str
    driver: str
    memory_bytes: int
    is_hardware_gpu: bool
    types: list[str]
    tile_types: list[str]

class SelfTestFailure:
    operation: str
    problem: str

class Speed:
    operations_per_second: float
    bytes_per_second: float

class Settings:
    driver: str
    description: str
    ordinal: int
    def __init__(self, driver: str, description: str, ordinal: int, /) -> None: ...

def driver_names() -> list[str]: ...
def list_devices(driver: str, /) -> list[DeviceInfo]: ...
def self_test(device: str, announce: Callable[[str], None], /) -> list[SelfTestFailure]: ...
def measure_speed(device: str, /) -> Speed: ...
def settings_file() -> Path | None: ...
def read_settings(file: Path, /) -> Settings | None: ...
def write_settings(file: Path, settings: Settings, /) -> None: ...

class Launch:
    kernel: str
    description: str
    operations: float
    bytes: float
    start: float
    seconds: float

def device_name() -> str: ...
def seconds_compiling() -> float: ...
def peak_device_bytes() -> int: ...
def start_profile() -> None: ...
def take_profile() -> list[Launch]: ...

class TileProgram:
    def __init__(self, source: str, /) -> None: ...
    def run(self, arguments: list[_tile.Packed | float], positions: _tile.Positions, /) -> list[_tile.Packed]: ...

class OnnxDimension:
    size: int | None
    name: str

class OnnxValueInfo:
    name: str
    type_name: str
    type: int
    shape: list[OnnxDimension] | None

class OnnxMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom: dict[str, str]

class OnnxSession:
    inputs: list[OnnxValueInfo]
    optional_inputs: list[OnnxValueInfo]
    outputs: list[OnnxValueInfo]
    metadata: OnnxMetadata
    @staticmethod
    def from_file(file: Path, threads: int, /) -> OnnxSession: ...
    @staticmethod
    def from_bytes(content: bytes, threads: int, /) -> OnnxSession: ...
    def run(self, feeds: dict[str, Packed], outputs: list[str], poll: Callable[[], None], /) -> list[Packed]: ...
