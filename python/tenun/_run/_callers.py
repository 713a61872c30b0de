"""Tells whose code a source file is."""

import functools
import os
import sys
from pathlib import Path

import torch

import tenun
from tenun import _lines

_TORCH, _TENUN = (f"{Path(str(package.__file__)).parent}{os.sep}" for package in (torch, tenun))
_PACKAGES = (_TORCH, _TENUN, *_lines.library_prefixes())


def is_outside_torch(file: str) -> bool:
    return not file.startswith(_TORCH)


@functools.cache
def is_script(file: str) -> bool:
    """The user's own code, as against the installed packages."""
    return not file.startswith(_PACKAGES) or file == getattr(sys.modules["__main__"], "__file__", None)
