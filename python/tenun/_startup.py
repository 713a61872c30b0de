"""What a first call does once for the process. A child that was forked amid that would wait for its end for ever."""

import functools
import os
import threading

from tenun import _core

# No thread forks while another holds it.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@functools.cache
def open_device() -> None:
    with lock:
        _core.open_device()
