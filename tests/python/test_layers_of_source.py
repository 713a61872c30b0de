"""The folders of src/ include only from the rows below them in the architecture page's table."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_folder_includes_only_from_the_rows_below_it():
    table = (ROOT / "docs/architecture.md").read_text().split("| Folder |")[1].split("\n\n")[0]
    rows = [re.findall(r"`([a-z/]+)`", line.split("|")[1]) for line in table.splitlines()[2:]]
    row_of = {folder: number for number, row in enumerate(rows) for folder in row}

    def folder(path: str) -> str:
        return next(name for name in row_of if path.startswith(f"{name}/"))

    def may_include(path: str, included: str) -> bool:
        return folder(included) == folder(path) or row_of[folder(included)] > row_of[folder(path)]

    sources = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    upwards = [
        f"{path.relative_to(ROOT)} includes {included}"
        for path in sources
        for included in re.findall(r'#include "(?!tenun/)(.+)"', path.read_text())
        if not may_include(path.relative_to(ROOT / "src").as_posix(), included)
    ]
    assert sources
    assert upwards == []
