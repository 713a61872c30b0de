"""Runs the examples of docs/tile.md, in a process of their own, and compares what they print."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "tile.md"


def test_the_examples_print_what_the_page_shows(tmp_path):
    page = PAGE.read_text(encoding="utf-8")
    examples = tmp_path / "tile.txt"
    examples.write_text(re.sub(r"^```.*", "", page, flags=re.MULTILINE), encoding="utf-8")
    child = subprocess.run([sys.executable, "-m", "doctest", "-v", examples], capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    assert f"\n{page.count('>>> ')} passed" in child.stdout
