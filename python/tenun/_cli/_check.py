"""`tenun check`"""

import os
import runpy
import sys
import traceback
from pathlib import Path

import click

from tenun import _core


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--sample", is_flag=True, help="Compare only the first run of each plan.")
@click.option("--nan", is_flag=True, help="Also name the line that first makes a NaN.")
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def check(sample: bool, nan: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python script, and compare all that Tenun computes for it with an independent computation.

    The exit status is 1 if something was found or could not be checked. Otherwise it is the script's own, or 1 if that
    is 0 and nothing was compared.
    """
    os.environ["TENUN_CHECK"] = ("sample" if sample else "1") + (",nan" if nan else "")
    status = _run(script, arguments)
    compared, unchecked, findings = _core.check_counts()
    verdict = f"{findings or 'nothing'} found" if compared or unchecked else "nothing ran on Tenun in this process"
    skipped = f"{unchecked} not, " if unchecked else ""
    click.echo(f"tenun check: {compared} runs compared, {skipped}{verdict}.", err=True)
    if not compared and not unchecked:
        click.echo("A script for cuda, mps or torch_xla is checked by: TENUN_CHECK=1 tenun run SCRIPT", err=True)
    sys.exit(1 if findings or unchecked else status or int(not compared))


def _run(script: str, arguments: tuple[str, ...]) -> str | int | None:
    """Does what `python script arguments` would, and gives the status."""
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        return ending.code
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
