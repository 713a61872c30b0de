"""ONNX Runtime's settings. Those that only tune its speed or its log are accepted, and any other is an error."""

import dataclasses
import enum


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted and unused: Tenun always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted and unused: Tenun orders a graph's work itself."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclasses.dataclass(slots=True, kw_only=True)
class SessionOptions:
    """`intra_op_num_threads` limits the CPU's threads, and 0 takes one for each core. The rest change nothing."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts an entry, which tunes a part of ONNX Runtime that Tenun does not have."""


@dataclasses.dataclass(slots=True, kw_only=True)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that are in a loop of their model, and refuses new ones."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def get_available_providers() -> list[str]:
    """Both names stand for the process's Tenun device."""
    return ["TenunExecutionProvider", "CPUExecutionProvider"]


def get_device() -> str:
    """Always "CPU", so that a script goes on to ask for a provider that there is."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Changes nothing, since Tenun keeps no log."""
