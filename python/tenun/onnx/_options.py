"""ONNX Runtime's options. Each takes effect, has no bearing on results, or keeps a model from running on Tenun."""

import copy
import dataclasses
import enum
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenun.onnx._environment import check_providers

# These tune ONNX Runtime's threads, memory, log, optimiser and providers, or let it trade accuracy for speed.
_IDLE_SESSION_ENTRY = re.compile(
    r"""(optimization|mlas|memory)\..+ | ep\.(?!context_enable).+
    | session\.(
        (intra|inter)_op.+ | force_spinning_stop | dynamic_block_base | use_per_session_threads | execution_mode
        | use_env_allocators | use_device_allocator_for_initializers | use_ort_model_bytes_.+ | enable_cpu_mem_arena
        | enable_mem_pattern | .*prepack.* | external_data_loader\..+ | log_.+ | graph_optimization.+ | .*qdq.*
        | disable_aot_function_inlining | disable_cpu_ep_fallback | x64quantprecision | set_denormal_as_zero
        | strict_shape_type_inference | allow_released_opsets_only | save_model_format | optimized_model_external_.+
    )""",
    re.VERBOSE,
)
_DEFAULT_SESSION_ENTRIES = {"session.load_model_format": "ONNX", "ep.context_enable": "0"}
_IDLE_RUN_ENTRY = re.compile(r"(memory|qnn)\..+|disable_synchronize_execution_providers|gpu_graph_id")


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted and unused: Tenun always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted and unused: Tenun orders a graph's work itself."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted and unused, for the same reason."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _find_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration entry {key!r}")
    return entries[key]


@dataclasses.dataclass(slots=True, kw_only=True)
class SessionOptions:
    """A session reads its options once, as it is made. The manual's page on ONNX says what each does."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    # Tenun supports only their defaults.
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False

    # These have no bearing on results.
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)
    _sizes: dict[str, int] = dataclasses.field(default_factory=dict, init=False)
    _is_load_cancelled: bool = dataclasses.field(default=False, init=False)
    _has_providers: bool = dataclasses.field(default=False, init=False)
    # The methods that were called, to be repeated on ONNX Runtime's own options if the model goes there.
    _calls: list[tuple[str, tuple[Any, ...]]] = dataclasses.field(default_factory=list, init=False)
    _unsupported_calls: list[str] = dataclasses.field(default_factory=list, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value
        self._calls.append(("add_session_config_entry", (key, value)))

    def get_session_config_entry(self, key: str) -> str:
        return _find_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes an open dimension: the inputs and outputs show this size, and a feed must have it."""
        self._sizes[name] = size
        self._calls.append(("add_free_dimension_override_by_name", (name, size)))

    def set_load_cancellation_flag(self, is_cancelled: bool) -> None:
        """While it is set, no session can be made with these options."""
        self._is_load_cancelled = is_cancelled

    # These choose nothing, since a process has one device.

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        check_providers([name])
        self._has_providers = True

    def add_provider_for_devices(self, devices: Sequence[object], options: Mapping[str, str]) -> None:
        self._choose_providers("add_provider_for_devices", devices, options)

    def set_provider_selection_policy(self, policy: object) -> None:
        self._choose_providers("set_provider_selection_policy", policy)

    def set_provider_selection_policy_delegate(self, delegate: Callable[..., object]) -> None:
        self._choose_providers("set_provider_selection_policy_delegate", delegate)

    def has_providers(self) -> bool:
        return self._has_providers

    # These matter only to a model with operators that Tenun lacks.

    def register_custom_ops_library(self, path: str) -> None:
        self._calls.append(("register_custom_ops_library", (path,)))

    def set_ep_context_data_read_func(self, read_func: Callable[..., None], max_data_size: int) -> None:
        self._calls.append(("set_ep_context_data_read_func", (read_func, max_data_size)))

    def clear_ep_context_data_read_func(self) -> None:
        self._calls.append(("clear_ep_context_data_read_func", ()))

    # Tenun does not support these.

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._refuse("add_free_dimension_override_by_denotation", denotation, size)

    def add_initializer(self, name: str, value: object) -> None:
        self._refuse("add_initializer", name, value)

    def add_external_initializers(self, names: list[str], values: list[object]) -> None:
        self._refuse("add_external_initializers", names, values)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[object], lengths: Sequence[int]
    ) -> None:
        self._refuse("add_external_initializers_from_files_in_memory", names, buffers, lengths)

    def _choose_providers(self, method: str, *arguments: object) -> None:
        self._has_providers = True
        self._calls.append((method, arguments))

    def _refuse(self, method: str, *arguments: object) -> None:
        self._unsupported_calls.append(method)
        self._calls.append((method, arguments))

    def _unsupported(self) -> list[str]:
        names = [name for name in ("optimized_model_filepath", "use_deterministic_compute") if getattr(self, name)]
        entries = [
            key
            for key, value in self._entries.items()
            if not _IDLE_SESSION_ENTRY.fullmatch(key) and _DEFAULT_SESSION_ENTRIES.get(key) != value
        ]
        options = [f"the option '{name}'" for name in dict.fromkeys(names + self._unsupported_calls)]
        return options + [f"the configuration entry '{key}'" for key in entries]

    def _copy(self) -> "SessionOptions":
        options = SessionOptions()
        for field in dataclasses.fields(self):
            setattr(options, field.name, copy.copy(getattr(self, field.name)))
        return options


@dataclasses.dataclass(slots=True, kw_only=True)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that are in a loop of their model, and refuses new ones."""

    # ONNX Runtime's own options, once these have been used with a model that runs there.
    _counterpart: Any = dataclasses.field(default=None, init=False)
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False)

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate" and getattr(self, "_counterpart", None) is not None:
            self._counterpart.terminate = value

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accepts the entries that only tune ONNX Runtime's memory and providers."""
        if not _IDLE_RUN_ENTRY.fullmatch(key):
            raise RuntimeError(f"Tenun does not support the configuration entry {key!r} of a run")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _find_entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> None:
        raise RuntimeError("Tenun does not support adapters. Feed their weights as inputs instead.")
