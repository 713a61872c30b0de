"""The `tenun` command. It imports no framework, and loads drivers only in child processes."""

import io
import sys
from typing import Any

import click

from tenun import __version__
from tenun._cli._bench import bench
from tenun._cli._cache import cache
from tenun._cli._check import check
from tenun._cli._devices import devices
from tenun._cli._run import run
from tenun._cli._setup import setup


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows, Click would expand patterns, `~` and variables, also in the arguments of a user's script.
        return super().main(*arguments, **options, windows_expand_args=False)


@click.group(cls=_Commands, commands=[bench, cache, check, devices, run, setup])
@click.version_option(__version__, prog_name="tenun")
@click.pass_context
def main(context: click.Context) -> None:
    """Tenun, a tensor compiler and runtime."""
    # On Windows, output that is redirected has a legacy encoding, which may lack the letters of a path.
    # Under `check`, the stream is the script's.
    if context.invoked_subcommand != "check" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
