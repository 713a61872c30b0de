"""Runs a function in a child process, since a driver may crash or hang."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar, cast

_Result = TypeVar("_Result")

Announce = Callable[[str], None]

_SECONDS_TO_END = 5


class ChildError(Exception):
    """The function raised, or its process crashed or hung."""


def run_in_child(work: Callable[[Announce], _Result], time_limit: float, on_step: Announce | None = None) -> _Result:
    """`work` announces each step by a phrase such as "while testing sum", and each may take `time_limit` seconds."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender))
    child.start()
    sender.close()
    step = "while starting"
    try:
        while receiver.poll(time_limit):
            kind, content = receiver.recv()
            if kind == "result":
                return cast(_Result, content)
            if kind == "error":
                raise ChildError(content)
            step = content
            if on_step:
                on_step(step)
        raise ChildError(f"gave no answer for {time_limit:g} s {step}")
    except EOFError:
        child.join(_SECONDS_TO_END)
        raise ChildError(f"crashed {step} ({_cause(child.exitcode)})") from None
    finally:
        child.kill()
        child.join(_SECONDS_TO_END)
        receiver.close()


def _cause(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return signal.strsignal(-exit_code) or f"signal {-exit_code}"
    if exit_code is not None and exit_code >= 0xC0000000:  # The errors of Windows are known by such numbers.
        return f"exit status {exit_code:#x}"
    return f"exit status {exit_code}"


def _serve(work: Callable[[Announce], object], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends this process.
    os.dup2(2, 1)  # What a driver prints is no part of the report.
    try:
        sender.send(("result", work(lambda step: sender.send(("step", step)))))
    except Exception as error:
        sender.send(("error", str(error) or repr(error)))
