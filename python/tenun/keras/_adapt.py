"""All that Tenun changes in Keras, so that a step is one graph and the same graph each time."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import torch
from keras.src import backend

from tenun import _core
from tenun.torch import _steps

_Function = Callable[..., Any]


def adapt(version: tuple[int, ...]) -> None:
    for kind in ("train", "test", "predict"):
        _end_steps(f"{kind}_function")
    if version < (3, 14):
        _run_before_metrics()
    # Or a second thread would read a step's logs, and so might cut the next step at a point that the clock chooses.
    backend.IS_THREAD_SAFE = False
    _draw_seeds_on_host()
    _initialize_on_host()
    _answer_to_gpu()
    _convert_to_arrays()
    for kind in ("lstm", "gru"):
        _record_whole_layers(kind)


def _end_steps(name: str) -> None:
    """Keras swallows any error that comes of reading a step's logs, so the step is run before it gets them."""
    make: _Function = getattr(keras.Model, f"make_{name}")

    @functools.wraps(make)
    def make_function(self: Any, *arguments: object, **options: object) -> Any:
        before, jit_compile = getattr(self, name), self.jit_compile
        self.jit_compile = False  # It would call on Inductor, and the device compiles all steps anyway.
        try:
            make(self, *arguments, **options)
        finally:
            self.jit_compile = jit_compile
        if getattr(self, name) is not before:
            setattr(self, name, functools.partial(_run_step, getattr(self, name)))
        return getattr(self, name)

    setattr(keras.Model, f"make_{name}", make_function)


def _run_step(step: _Function, data: object) -> object:
    return _steps.run_step(functools.partial(step, data))


def _run_before_metrics() -> None:
    """These versions read the logs, and swallow the error, inside the step."""
    read: _Function = keras.Model.get_metrics_result

    @functools.wraps(read)
    def run_and_read(self: Any) -> Any:
        _core.cut()
        return read(self)

    keras.Model.get_metrics_result = run_and_read


def _draw_seeds_on_host() -> None:
    """A random layer reads its seed, which would cut the step if the device had to compute it."""
    advance: _Function = keras.random.SeedGenerator.next

    @functools.wraps(advance)
    def next_on_host(self: Any, *arguments: object, **options: object) -> Any:
        state = self.state.value
        if not (isinstance(state, torch.Tensor) and state.device.type == "tenun"):
            return advance(self, *arguments, **options)
        seed = state.detach().cpu()
        with keras.device("cpu"):
            advance(self, *arguments, **options)
        return seed

    keras.random.SeedGenerator.next = next_on_host


def _initialize_on_host() -> None:
    """Work that is done once for each shape is not worth compiling, and `Orthogonal` needs a factorisation."""
    initialize: _Function = keras.Variable._initialize_with_initializer

    def initialize_on_host(self: Any, initializer: _Function) -> None:
        def on_host(*arguments: object, **options: object) -> Any:
            with keras.device("cpu"):
                return initializer(*arguments, **options)

        # Any other may hold a tensor that is on the device.
        is_own = type(initializer).__module__.startswith("keras.")
        initialize(
            self, on_host if is_own and not isinstance(initializer, keras.initializers.Constant) else initializer
        )

    keras.Variable._initialize_with_initializer = initialize_on_host


def _answer_to_gpu() -> None:
    scope: _Function = backend.device_scope

    def device_scope(name: object) -> Any:
        is_gpu = isinstance(name, str) and name.lower().startswith("gpu")
        return scope(f"tenun{str(name)[3:]}" if is_gpu else name)

    backend.device_scope = device_scope


def _convert_to_arrays() -> None:
    """Programs for Keras hand its results to NumPy, which PyTorch allows only on the CPU."""
    convert: _Function = torch.Tensor.numpy

    @functools.wraps(convert)
    def convert_on_host(self: torch.Tensor, *, force: bool = False) -> Any:
        if force or self.device.type != "tenun":
            return convert(self, force=force)
        array = convert(self.cpu())
        array.flags.writeable = False  # A write would not reach the tensor.
        return array

    torch.Tensor.numpy = convert_on_host  # type: ignore[method-assign, assignment]


def _record_whole_layers(kind: str) -> None:
    """The device has PyTorch's operator for a whole recurrent layer, which Keras calls only on `cuda`."""
    stepwise: Any = getattr(backend.rnn, f"_fallback_{kind}", None)
    whole: Any = getattr(backend.rnn, f"_cudnn_{kind}", None)
    if stepwise is None or whole is None:
        return
    signature = inspect.signature(stepwise)

    def run(*arguments: object, **options: object) -> Any:
        given = signature.bind(*arguments, **options).arguments
        device = given["inputs"].device
        activations = given.pop("activation"), given.pop("recurrent_activation")
        is_standard = activations == (keras.activations.tanh, keras.activations.sigmoid) and given["bias"] is not None
        # An exporter would write the operator with the sizes and states of its example.
        is_exported = torch._C._is_tracing() or torch.compiler.is_compiling()
        if device.type == "tenun" and is_standard and not is_exported and given.pop("batch_first", True):
            return whole(**given, device=device)
        return stepwise(*arguments, **options)

    setattr(backend.rnn, f"_fallback_{kind}", run)
