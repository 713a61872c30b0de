"""Tells the core which files are not the user's, so that an error can name the user's own line."""

import os
import site
import sys
import sysconfig
from pathlib import Path

from tenun import _core


def pass_over(package_file: str) -> None:
    """No line of the package whose `__file__` this is will be named."""
    _core.add_framework(_prefix(Path(package_file).parent))


def library_prefixes() -> list[str]:
    folders = {sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()}
    # On Windows, the environment's own folder is among them, and may hold the user's scripts.
    return [_prefix(Path(folder)) for folder in folders - {sys.prefix, sys.base_prefix}]


def mark_libraries() -> None:
    for prefix in library_prefixes():
        _core.add_library(prefix)
    _core.add_framework("<frozen ")
    pass_over(__file__)


def _prefix(folder: Path) -> str:
    return f"{folder}{os.sep}".encode(errors="backslashreplace").decode()
