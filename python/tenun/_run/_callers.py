"""Tells whose code a source file is."""

import functools
import os
import sys
from pathlib import Path

import torch

import tenun
from tenun import _lines

# The last is the code that torch.fx writes.
_FRAMEWORKS = (*(f"{Path(str(package.__file__)).parent}{os.sep}" for package in (torch, tenun)), "<eval_with_key>")
_PACKAGES = (*_FRAMEWORKS, *_lines.library_prefixes())


@functools.cache
def is_outsider(file: str) -> bool:
    """Any code but PyTorch's and Tenun's."""
    return not file.startswith(_FRAMEWORKS)


@functools.cache
def is_script(file: str) -> bool:
    """The user's own code, as against the installed packages."""
    return not file.startswith(_PACKAGES) or file == getattr(sys.modules["__main__"], "__file__", None)
