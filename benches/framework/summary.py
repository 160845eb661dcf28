"""The table that opens docs/performance.md. It is worked out from the tables below it."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import tables
from .clients import Client
from .comparison import CPU, RATE, Case
from .plot import rounded


class Line(NamedTuple):
    work: str
    anchor: str
    part: str
    ours: Client
    peers: Sequence[Client]
    workload: str = ""


def write(lines: Sequence[Line], page: Path, version: str) -> None:
    """A line whose figures are not on the page is left out."""
    rows = []
    for line in lines:
        medians = _medians(tables.get(page, line.part, version))
        ours = medians.get(str(Case(line.ours, line.workload)))
        names = (str(Case(peer, line.workload)) for peer in line.peers)
        peers = [medians[name] for name in names if name in medians]
        if not ours or not peers:
            print(f"The summary has no figures for: {line.work}", file=sys.stderr)
            continue
        rate = ours[RATE] / max(peer[RATE] for peer in peers)
        cpu = f"{ours[CPU] / min(peer[CPU] for peer in peers):.2f}×" if CPU in ours else ""
        rows.append([f"[{line.work}](#{line.anchor})", rounded(ours[RATE]), f"{rate:.1f}×", cpu])
    head = ["Work", RATE, "Rate against the peer", "CPU against the peer"]
    tables.put(page, "summary", version, tables.markdown(head, rows))


def _medians(text: str) -> dict[str, dict[str, float]]:
    """Reads a `Comparison` back: each case's figures, by their names. Failed cases are left out."""
    rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| ")]
    medians = {}
    for case, *cells in rows[1:]:
        found = [re.match(r"\*\*([\d,.]+)\*\* \(", cell) for cell in cells]
        if all(found):
            values = (float(match[1].replace(",", "")) for match in found if match)
            medians[case] = dict(zip(rows[0][1:], values, strict=True))
    return medians
