"""`tenun run`"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

import click

from tenun import _core
from tenun._run import environment


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.option("--device", metavar="NAME", help="A device as `tenun devices` shows it, in place of TENUN_DEVICE.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(is_module: bool, device: str | None, program: str, arguments: tuple[str, ...]) -> None:
    """Run a program that asks for `cuda`, `mps` or torch_xla on Tenun, unchanged.

    PROGRAM is a Python script, or an installed command such as torchrun, accelerate, jupyter or python.
    """
    variables = environment(for_child=sys.platform == "win32")
    if device is not None:
        _check_driver(device)
        variables["TENUN_DEVICE"] = device
    # The commands of Tenun's own environment come first, even if that is not activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    command = None if is_module or _is_script(Path(program)) else shutil.which(program, path=path)
    if command is None:
        _become([sys.executable, "-m" if is_module else "--", program, *arguments], variables)
    _become([command, *arguments], variables | {"PATH": path})


def _become(command: list[str], variables: dict[str, str]) -> NoReturn:
    try:
        if sys.platform != "win32":
            os.execve(command[0], command, variables)
        else:
            # Windows cannot replace a process, so this one waits. Ctrl-C reaches both, and is the program's to answer.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(ctypes.c_int32(subprocess.call(command, env=variables)).value)
    except OSError as error:
        raise click.ClickException(f"cannot start {command[0]}: {error.strerror}") from None


def _check_driver(device: str) -> None:
    drivers = [*_core.driver_names(), "reference"]
    if device.partition(":")[0] not in drivers:
        message = f"'{device}' is none of {', '.join(drivers)}, with an optional :N"
        raise click.BadParameter(message, param_hint="--device")


def _is_script(path: Path) -> bool:
    if not path.is_file():
        return path.suffix == ".py" or (path / "__main__.py").is_file()
    if path.suffix.lower() in (".bat", ".cmd"):
        return False
    if path.suffix == ".py" or not os.access(path, os.R_OK | os.X_OK):
        return True
    with path.open("rb") as file:
        first_line = file.readline(256)
    return b"python" in first_line if first_line.startswith(b"#!") else b"\0" not in first_line
