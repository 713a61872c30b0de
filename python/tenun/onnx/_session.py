import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tenun import _core
from tenun.onnx import _fallback
from tenun.onnx._arrays import Array, DeviceArray, Port
from tenun.onnx._environment import ProviderOptions, Providers, check_providers, get_available_providers
from tenun.onnx._fallback import Request, RuntimeSession
from tenun.onnx._model import Model
from tenun.onnx._options import RunOptions, SessionOptions
from tenun.onnx._profile import Profile
from tenun.onnx._values import IOBinding, OrtValue

T = TypeVar("T")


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


def _own_node_args(arguments: Iterable[Any]) -> list[NodeArg]:
    return [NodeArg(argument.name, argument.type, argument.shape) for argument in arguments]


class InferenceSession:
    """A model, from its file or its bytes. Any number of threads may run it, and a run releases the GIL.

    A model that Tenun cannot run goes to ONNX Runtime with a warning, if that is installed and TENUN_FALLBACK allows
    it. Otherwise it raises RuntimeError, as a malformed one does.
    """

    # Its own attributes are mangled, since libraries subclass it.
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: object,
    ) -> None:
        """Further keywords steer ONNX Runtime's optimiser and providers, and only it gets them."""
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be tenun.onnx.SessionOptions, not {type(sess_options)}")
        options = self.__options = (sess_options or SessionOptions())._copy()
        if options._is_load_cancelled:
            raise RuntimeError("the loading of the model was cancelled")
        is_bytes = isinstance(path_or_bytes, bytes | bytearray | memoryview)
        source = bytes(path_or_bytes) if is_bytes else os.fspath(path_or_bytes)  # type: ignore[arg-type]
        self._model_path = source if isinstance(source, str) else None  # Libraries read it.
        self.__profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self.__request: Request | None = None
        if _fallback.find_runtime():
            lasting = str(Path(source).absolute()) if isinstance(source, str) else source
            self.__request = Request(lasting, options, providers, provider_options, kwargs)
        self.__model: Model | RuntimeSession
        try:
            self.__model = Model(source, options)
        except _core.OnnxRefusal as refusal:
            self.__model = self.__open_runtime(refusal)
            _fallback.announce(str(refusal))
        else:
            check_providers(providers)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them. A feed or a name that does not fit the model raises ValueError."""
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed must be a dict from input names to arrays, not a {type(input_feed).__name__}")
        return self.__run(lambda model: model.run(output_names, input_feed, run_options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Array], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which calls back with the outputs, `user_data`, and an error's message or ""."""

        def work() -> None:
            try:
                results = self.run(output_names, input_feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(results, user_data, "")

        threading.Thread(target=work).start()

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
        names, feeds = iobinding._output_names(), iobinding._inputs

        def run(model: Model | RuntimeSession) -> Sequence[Array | DeviceArray]:
            if isinstance(model, Model) and iobinding._has_output_on_device():
                return model.run_on_device(names, feeds, run_options)
            return model.run(names, feeds, run_options)

        iobinding._take(self.__run(run))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be fed."""
        if isinstance(self.__model, RuntimeSession):
            return _own_node_args(self.__model.session.get_inputs())
        return _node_args(self.__model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which a run gives them."""
        if isinstance(self.__model, RuntimeSession):
            return _own_node_args(self.__model.session.get_outputs())
        return _node_args(self.__model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value in the model, which a feed may replace."""
        if isinstance(self.__model, RuntimeSession):
            return _own_node_args(self.__model.session.get_overridable_initializers())
        return _node_args(self.__model.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's description of itself."""
        if isinstance(self.__model, RuntimeSession):
            theirs = self.__model.session.get_modelmeta()
            return ModelMetadata(*(getattr(theirs, field.name) for field in dataclasses.fields(ModelMetadata)))
        meta = self.__model.metadata
        texts = meta.producer_name, meta.graph_name, meta.graph_description, meta.domain, meta.description
        return ModelMetadata(*texts, meta.version, meta.custom)

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self.__options._copy()

    def get_providers(self) -> list[str]:
        """Those of `get_available_providers`, unless the model has gone to ONNX Runtime."""
        if isinstance(self.__model, RuntimeSession):
            return list(self.__model.session.get_providers())
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """On Tenun, no provider has options."""
        if isinstance(self.__model, RuntimeSession):
            return dict(self.__model.session.get_provider_options())
        return {name: {} for name in self.get_providers()}

    # Libraries read these too.
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """On Tenun it changes nothing, and warns of providers that are not Tenun's."""
        if isinstance(self.__model, RuntimeSession):
            self.__model.set_providers(providers, provider_options)
            return
        check_providers(providers)
        if self.__request:
            self.__request.providers = providers
            self.__request.provider_options = provider_options

    def disable_fallback(self) -> None:
        """Changes nothing. It concerns providers that fail, and not TENUN_FALLBACK."""

    def enable_fallback(self) -> None:
        """Likewise."""

    def end_profiling(self) -> str:
        """Writes the profile that `enable_profiling` began, and gives its file's name. On Tenun it has whole runs."""
        profile, self.__profile = self.__profile, None
        if isinstance(self.__model, RuntimeSession):
            return str(self.__model.session.end_profiling())
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        """When the profile began, or 0."""
        if isinstance(self.__model, RuntimeSession):
            return int(self.__model.session.get_profiling_start_time_ns())
        return self.__profile.start_ns if self.__profile else 0

    def __run(self, run: Callable[[Model | RuntimeSession], T]) -> T:
        """Calls `run` with the model, and again with ONNX Runtime's if Tenun refuses a node."""
        model, profile = self.__model, self.__profile
        start = time.time_ns() if profile else 0
        try:
            results = run(model)
        except _core.OnnxRefusal as refusal:
            if isinstance(model, Model) and model.have_files_changed():
                raise RuntimeError(str(refusal)) from None
            runtime = self.__open_runtime(refusal)
            try:
                results = run(runtime)
            except Exception as error:  # So the feeds are at fault, and the model stays on Tenun.
                raise RuntimeError(str(refusal)) from error
            _fallback.announce(str(refusal))
            self.__model = runtime
        if profile:
            profile.add_run(start)
        return results

    def __open_runtime(self, refusal: Exception) -> RuntimeSession:
        """Raises the refusal as a RuntimeError, unless ONNX Runtime may take the model and can."""
        if not _fallback.is_allowed() or self.__request is None:
            raise RuntimeError(str(refusal)) from None
        try:
            return RuntimeSession(self.__request)
        except Exception as error:
            raise RuntimeError(str(refusal)) from error
