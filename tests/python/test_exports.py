"""The Python module and the PyTorch bridge use only what cmake/exports.txt declares."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tenun import _core

DECLARATION = Path(__file__).parents[2] / "cmake/exports.txt"


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_the_front_ends_use_only_declared_symbols():
    names = re.findall(r"^\w.*", DECLARATION.read_text(), re.MULTILINE)
    declared = re.compile(rf"tenun::({'|'.join(names)})\b")
    module = Path(_core.__file__)
    libraries = [module, *module.parent.glob("libtenun_torch*.so")]
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", "--demangle", *libraries], text=True)
    used = re.findall(r" U (?:[a-z ]+ for )?(tenun::.*)", listing)
    assert used
    assert [symbol for symbol in used if not declared.match(symbol)] == []
