import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tenun import _core, _startup
from tenun.onnx._arrays import Array, Packed, Port
from tenun.onnx._options import RunOptions, SessionOptions, get_available_providers
from tenun.onnx._values import IOBinding, OrtValue

_Providers = Sequence[str | tuple[str, Mapping[str, object]]]
_ProviderOptions = Sequence[Mapping[str, object]]


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or output. Each entry of its shape is a size, the name of a symbolic one, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_args(ports: Iterable[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, port.type_name, list(port.shape or [])) for port in ports]


def _check_providers(providers: _Providers | None) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or []]
    if foreign := [name for name in names if name not in get_available_providers()]:
        message = f"the providers {foreign} choose nothing: Tenun's device is set by TENUN_DEVICE or `tenun setup`"
        warnings.warn(message, stacklevel=3)


class InferenceSession:
    """A model, from its file or its bytes. Any number of threads may run it, and a run releases the GIL.

    A model that is malformed, or that uses what Tenun lacks, raises RuntimeError.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: _ProviderOptions | None = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        threads = self._options.intra_op_num_threads
        _check_providers(providers)
        if self._options.enable_profiling:
            warnings.warn("a session writes no profile: use `tenun bench MODEL.onnx --profile`", stacklevel=2)
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._session = _core.OnnxSession.from_bytes(bytes(path_or_bytes), threads)
        else:
            self._session = _core.OnnxSession.from_file(Path(path_or_bytes), threads)
        self._inputs = [Port(info) for info in self._session.inputs]
        self._optional_inputs = [Port(info) for info in self._session.optional_inputs]
        self._outputs = [Port(info) for info in self._session.outputs]
        self._input_named = {port.name: port for port in (*self._inputs, *self._optional_inputs)}
        self._output_named = {port.name: port for port in self._outputs}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them. A feed or a name that does not fit the model raises ValueError."""

        def poll() -> None:
            if run_options is not None and run_options.terminate:
                raise RuntimeError("the run was terminated")

        if not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed must be a dict from input names to arrays, not a {type(input_feed).__name__}")
        poll()
        names = list(output_names or [])
        feeds: dict[str, Packed] = {}
        for name, feed in input_feed.items():
            if name not in self._input_named:
                raise ValueError(f"the model has no input {name!r}. Its inputs are {self.get_inputs()}")
            feeds[name] = self._input_named[name].pack(feed)
        _startup.open_device()
        results = self._session.run(feeds, names, poll, run_options)
        ports = [self._output_named[name] for name in names] or self._outputs
        return [port.unpack(result) for port, result in zip(ports, results, strict=True)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`."""
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Computes the bound outputs from the bound inputs. One value may be both."""
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be fed."""
        return _node_args(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which a run gives them."""
        return _node_args(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value in the model, which a feed may replace."""
        return _node_args(self._optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's description of itself."""
        meta = self._session.metadata
        texts = meta.producer_name, meta.graph_name, meta.graph_description, meta.domain, meta.description
        return ModelMetadata(*texts, meta.version, meta.custom)

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """Always those of `get_available_providers`."""
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """No provider has options."""
        return {name: {} for name in self.get_providers()}

    def disable_fallback(self) -> None:
        """Changes nothing, since no provider stands behind another."""

    def set_providers(
        self, providers: _Providers | None = None, provider_options: _ProviderOptions | None = None
    ) -> None:
        """Changes nothing, and warns of providers that are not Tenun's."""
        _check_providers(providers)
