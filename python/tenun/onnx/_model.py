"""A model that the core has loaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tenun import _core, _startup
from tenun.onnx import _environment
from tenun.onnx._arrays import Array, Packed, Port
from tenun.onnx._options import RunOptions, SessionOptions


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
        def poll() -> None:
            if options is not None and options.terminate:
                raise RuntimeError("the run was terminated")

        poll()
        wanted = list(names or [])
        packed: dict[str, Packed] = {}
        for name, feed in feeds.items():
            if name not in self._input_named:
                inputs = ", ".join(map(str, self.inputs)) or "none"
                raise ValueError(f"the model has no input {name!r}. Its inputs are {inputs}")
            packed[name] = self._input_named[name].pack(feed)
        _startup.open_device()
        results = self._session.run(packed, wanted, poll, options)
        ports = [self._output_named[name] for name in wanted] or self.outputs
        return [port.unpack(result) for port, result in zip(ports, results, strict=True)]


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
