"""A model that the core has loaded."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeGuard

from tenun import _core, _startup
from tenun.onnx import _environment
from tenun.onnx._arrays import Array, DeviceArray, Packed, Port
from tenun.onnx._options import RunOptions, SessionOptions
from tenun.onnx._values import OrtValue


class Model:
    """Raises OnnxRefusal, as it loads or runs, for what Tenun cannot do and ONNX Runtime may."""

    def __init__(self, source: str | bytes, options: SessionOptions) -> None:
        name = source if isinstance(source, str) else "the model"
        if unsupported := options._unsupported() + ["the ORT format"] * _has_ort_format(source):
            raise _core.OnnxRefusal(f"cannot load {name}: Tenun does not support {', '.join(unsupported)}")
        settings = options.intra_op_num_threads, _environment.session_seed
        if isinstance(source, str):
            self._stamps = _stamps_of([Path(source).absolute()])
            self._session = _core.OnnxSession.from_file(Path(source), *settings)
            self._stamps |= _stamps_of(self._session.external_files)
        else:
            self._stamps = {}
            self._session = _core.OnnxSession.from_bytes(source, *settings)
        self.inputs = [Port(info, options._sizes) for info in self._session.inputs]
        self.optional_inputs = [Port(info, options._sizes) for info in self._session.optional_inputs]
        self.outputs = [Port(info, options._sizes) for info in self._session.outputs]
        self.metadata = self._session.metadata
        self._input_named = {port.name: port for port in (*self.inputs, *self.optional_inputs)}
        self._output_named = {port.name: port for port in self.outputs}

    def have_files_changed(self) -> bool:
        return _stamps_of(list(self._stamps)) != self._stamps

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, object], options: RunOptions | None) -> list[Array]:
        if any(map(_is_on_device, feeds.values())):
            return [result.download() for result in self.run_on_device(names, feeds, options)]
        poll = _poll_for(options)
        poll()
        wanted = list(names or [])
        packed = {name: self._input(name).pack(feed) for name, feed in feeds.items()}
        _startup.open_device()
        results = self._session.run(packed, wanted, poll, options)
        return [port.unpack(result) for port, result in zip(self._ports_of(wanted), results, strict=True)]

    def run_on_device(
        self, names: Sequence[str] | None, feeds: Mapping[str, object], options: RunOptions | None
    ) -> list[DeviceArray]:
        poll = _poll_for(options)
        poll()
        wanted = list(names or [])
        _startup.open_device()
        given: dict[str, Packed | _core.OnnxDeviceArray] = {}
        for name, feed in feeds.items():
            port = self._input(name)
            given[name] = feed._stored_for(port) if _is_on_device(feed) else port.pack(feed)
        results = self._session.run_on_device(given, wanted, poll, options)
        return [port.adopt(result) for port, result in zip(self._ports_of(wanted), results, strict=True)]

    def _input(self, name: str) -> Port:
        if name not in self._input_named:
            inputs = ", ".join(map(str, self.inputs)) or "none"
            raise ValueError(f"the model has no input {name!r}. Its inputs are {inputs}")
        return self._input_named[name]

    def _ports_of(self, outputs: list[str]) -> list[Port]:
        return [self._output_named[name] for name in outputs] or self.outputs


def _is_on_device(feed: object) -> TypeGuard[OrtValue]:
    return isinstance(feed, OrtValue) and feed.device_name() != "cpu"


def _poll_for(options: RunOptions | None) -> Callable[[], None]:
    def poll() -> None:
        if options is not None and options.terminate:
            raise RuntimeError("the run was terminated")

    return poll


def _has_ort_format(source: str | bytes) -> bool:
    return source.endswith(".ort") if isinstance(source, str) else source[4:8] == b"ORTM"


def _stamps_of(files: list[Path]) -> dict[Path, tuple[int, int, int] | None]:
    def stamp(file: Path) -> tuple[int, int, int] | None:
        try:
            status = file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return {file: stamp(file) for file in files}
