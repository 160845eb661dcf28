"""A part's figures and verdicts as Markdown, and their place in the docs."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.processes import HarnessError

# What a failing process leads to. A timeout is an OSError, and bad output a ValueError.
FAILURES = (HarnessError, OSError, ValueError, subprocess.SubprocessError)


@dataclass
class Table:
    """Each row ends with the machine's load when it was measured, and a verdict."""

    columns: Sequence[str]
    rows: list[list[str]] = field(default_factory=list)
    missed: int = 0
    # Pictures for docs/, by file name.
    pictures: dict[str, str] = field(default_factory=dict)

    def add(self, *cells: object, met: bool | None = None, load: float | None = None) -> None:
        verdict = {True: "met", False: "**missed**", None: ""}[met]
        load = load_average() if load is None else load
        self.rows.append([*map(str, cells), f"{load:.1f}", verdict])
        self.missed += met is False
        print(_row(self.rows[-1]), file=sys.stderr, flush=True)

    def __str__(self) -> str:
        return markdown([*self.columns, "Load", "Target"], self.rows)

    def report(self, version: str, built: Path) -> str:
        build = ", debug build" if built.name == "debug" else ""
        return f"RocketMQ {version}, {os.cpu_count()} cores{build}:\n\n{self}"

    def write(self, page: Path, name: str, version: str, built: Path) -> None:
        put(page, name, version, self.report(version, built))
        for file, contents in self.pictures.items():
            page.with_name(file).write_text(contents)


def _place(name: str, version: str) -> re.Pattern[str]:
    return re.compile(rf"(?s)(<!-- {name}(?: {re.escape(version)})? -->\n)(.*?)(<!-- end -->)")


def put(page: Path, name: str, version: str, text: str) -> None:
    """Replaces what stands between `<!-- NAME -->` or `<!-- NAME VERSION -->` and its end."""
    written, count = _place(name, version).subn(
        lambda marks: f"{marks[1]}{text}\n{marks[3]}", page.read_text()
    )
    if count != 1:
        sys.exit(f"{page} needs one place for the table {name}, and has {count}")
    page.write_text(written)


def get(page: Path, name: str, version: str) -> str:
    """What `put` has put there."""
    marks = _place(name, version).search(page.read_text())
    return marks[2] if marks else ""


def load_average() -> float:
    return os.getloadavg()[0]


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join([_row(head), "|" + "---|" * len(head), *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
