"""Takes out of a driver's words whatever could identify a person or a machine. In doubt, it takes too much."""

import contextlib
import getpass
import os
import platform
import re
from pathlib import Path

# Names such as "RTX 3080/PCIe" and "Ryzen 7 w/ Radeon" are no paths. A path may hold spaces and punctuation, so all up
# to the last separator of its line counts as part of it, and then all up to the next punctuation.
_PATH = re.compile(
    r"""
    (?= [^\s'"`(]*? (?: \\ | /[a-z._] | (?<!\w) (?:-[IL])? /\S ) )
    (?<![^\s'"`(]) .* [/\\] (?: [^:'"`,;)\n] | (?<=\w)'(?=\w) )*
    """,
    re.VERBOSE,
)
_IDENTIFIERS = [
    r"\b(?:serial(?:[ _]?(?:number|no))?|s/n|sn|[glu]uid)\b[\s:=#.'\"]*(?:is )?[\w:-]*\d[\w:-]*",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"(?!\d+e[+-]\d)(?=\d*[a-f])[0-9a-f]{16,}",  # Not the digits of a number, with or without an exponent.
    r"[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5,}",  # A network card's address.
    r"(?:[0-9a-f]{1,4}::?){3,7}[0-9a-f]{1,4}(?![\w.])",
    r"(?<![\d.])(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}\d{1,3}(?!\.?\d)",
    r"[\w.+-]+@[\w.-]+",
]
_IDENTIFIER = re.compile("|".join(_IDENTIFIERS), re.IGNORECASE)
# These identify nobody, and the first is also a word in "square root".
_COMMON_NAMES = {"", "root", "user", "admin", "localhost"}


def anonymize(text: str) -> str:
    text = _PATH.sub("<path>", _IDENTIFIER.sub("<id>", text))
    for name in sorted(_own_names(), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "<name>", text, flags=re.IGNORECASE)
    return text


def _own_names() -> set[str]:
    host = platform.node()
    names = {host, host.partition(".")[0]}
    names |= {os.environ.get(each, "") for each in ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "USERDOMAIN")}
    for ask in (getpass.getuser, lambda: Path.home().name):
        with contextlib.suppress(ImportError, KeyError, OSError, RuntimeError):  # A container's user may have no name.
            names.add(ask())
    return {name.lower() for name in names} - _COMMON_NAMES
