"""Regenerate the tables of a page of the manual, by default all the timings.

python benchmarks/update_tables.py [page] [substring of a command]

A comment such as ``<!-- benchmarks/scaling.py -->`` names the command whose output replaces the
tables that follow it.
"""

import re
import subprocess
import sys
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[1]
SECTION_PATTERN = re.compile(r"<!-- (benchmarks/.*) -->\n(?:\n*\|.*\n)*")


def update_page(path, substring=""):
    """Run each command that contains `substring`, and save the page after each."""
    for command in SECTION_PATTERN.findall(path.read_text()):
        if substring not in command:
            continue
        print(command, flush=True)
        tables = subprocess.check_output(
            [sys.executable, *command.split()], cwd=PROJECT_ROOT, text=True
        )
        text = path.read_text()
        section = next(match for match in SECTION_PATTERN.finditer(text) if match[1] == command)
        path.write_text(text.replace(section[0], f"<!-- {command} -->\n{tables}"))


if __name__ == "__main__":
    page, *substring = sys.argv[1:] or [PROJECT_ROOT / "docs" / "performance.md"]
    update_page(Path(page), *substring)
