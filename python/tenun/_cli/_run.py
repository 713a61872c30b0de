"""`tenun run`"""

import os
import sys

import click

from tenun._run import environment


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python script that asks for `cuda`, `mps` or torch_xla on Tenun, unchanged."""
    command = [sys.executable, "-m" if is_module else "--", script, *arguments]
    os.execve(sys.executable, command, environment())
