"""`tenun cache`"""

import sys

import click

from tenun import _core


@click.command()
@click.option("--clear", is_flag=True, help="Remove all entries. Programs that are running are not disturbed.")
def cache(clear: bool) -> None:
    """Show or clear the folder of compiled kernels."""
    folder = _core.cache_folder()
    if folder is None:
        raise click.ClickException("No kernels are kept, since neither TENUN_CACHE_DIR nor HOME is set.")
    try:
        max_bytes = _core.max_cache_bytes()
    except RuntimeError as error:
        raise click.ClickException(str(error)) from None
    entries, size = _core.shrink_cache(0 if clear else sys.maxsize)
    if clear and entries:
        raise click.ClickException(f"{entries} entries cannot be removed from {folder}.")
    click.echo(f"{folder}: {entries} entries, {size / 1e6:.1f} of at most {max_bytes / 1e6:.0f} MB")
