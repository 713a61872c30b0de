"""Passes on to Tenun the counts of threads that a program gives PyTorch, but never PyTorch's default.

That default leaves out a core's second hardware thread, which Tenun uses.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from pathlib import Path

import torch

from tenun import _core


def set_num_threads(original: Callable[[int], None]) -> Callable[[int], None]:
    @functools.wraps(original)
    def set_for_both(threads: int, /) -> None:
        original(threads)
        _pass_on_count()

    set_for_both.__module__ = "torch"  # Where pickling looks for it.
    return set_for_both


def adopt_earlier_count() -> None:
    if _was_count_set():
        _pass_on_count()


def _pass_on_count() -> None:
    # A loader's thread for pinning memory asks for one thread, and means itself alone.
    if threading.current_thread() is threading.main_thread():
        _core.set_process_thread_limit(torch.get_num_threads())
    else:
        _core.set_own_thread_limit(torch.get_num_threads())


def _was_count_set() -> bool:
    """PyTorch does not say, but it gives a program's count to MKL, where it has that, for the calling thread."""
    threads = torch.get_num_threads()
    library = ctypes.CDLL(str(next(Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"))))
    if not hasattr(library, "MKL_Set_Num_Threads_Local"):
        default: int = library["_ZN2at27intraop_default_num_threadsEv"]()  # at::intraop_default_num_threads
        return threads != default
    given: int = library.MKL_Set_Num_Threads_Local(0)  # It returns the count that it replaces, or 0.
    library.MKL_Set_Num_Threads_Local(given)
    return given != 0
