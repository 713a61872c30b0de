"""A folder of src/ includes only from its own row and the rows below it."""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "src"
ROWS = [
    "frontend",
    "ops",
    "record",
    "setup",
    "check",
    "backend",
    "execute",
    "passes",
    "schedule",
    "device",
    "emit",
    "kernel",
    "graph",
    "platform",
]


def test_every_folder_has_a_row():
    assert sorted(folder.name for folder in SOURCES.iterdir()) == sorted(ROWS)


def test_no_file_includes_from_a_row_above():
    upward = [
        f"{path.relative_to(SOURCES)} includes from {folder}"
        for row, name in enumerate(ROWS)
        for path in (SOURCES / name).rglob("*.*")
        for folder in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if folder in ROWS[:row]
    ]
    assert upward == []


def test_the_architecture_page_lists_the_rows_in_order():
    page = (SOURCES.parent / "docs/architecture.md").read_text()
    table = page[page.index("| Folder |") :].partition("\n\n")[0]
    assert list(dict.fromkeys(re.findall(r"^\| `(\w+)", table, re.MULTILINE))) == ROWS
