"""The times of a session's runs, in the Trace Event format that ONNX Runtime's profiler writes."""

import datetime
import json
import os
import threading
import time
from pathlib import Path


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._file = Path(f"{prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json")
        self._events: list[dict[str, object]] = []

    def add_run(self, start_ns: int) -> None:
        times = {"ts": (start_ns - self.start_ns) // 1000, "dur": (time.time_ns() - start_ns) // 1000}
        track = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": "model_run", "ph": "X", **track, **times, "args": {}})

    def write(self) -> str:
        self._file.write_text(json.dumps(self._events))
        return str(self._file)
