#!/usr/bin/env python3
"""Draws docs/top.svg from what `ullage top` writes to a terminal, on a running two-master cluster."""

import argparse
import html
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from framework import ROOT
from framework.arrivals import arriving, zipf
from framework.bench import Bench
from framework.builds import TARGET, build_drivers

from harness.cluster import Cluster

TOPIC, GROUP = "payments", "ledger"
ROWS, COLUMNS = 24, 112
WIDTH, HEIGHT, MARGIN = 8, 18, 14
BARS = "▁▂▃▄▅▆▇█"
COLOURS = {"1": "#ffffff", "31": "#ff7b72", "32": "#56d364", "33": "#e3b341", "36": "#76e3ea"}


def capture(bench: Bench) -> str:
    """A rush has just passed, and two of four members are still working it off."""
    admin = bench.admin
    queues = admin.create_topic(TOPIC, 4)
    with bench.drivers() as drivers:
        ullage = drivers.command_line()
        try:
            for name in "abcd":
                limits = {"concurrency": 4, "work_ms": 15, "quiet": True}
                drivers.ours(TOPIC, GROUP, instance_name=f"pod-{name}", **limits)
            weights = zipf(len(queues), 0.3, 1)
            with arriving(admin, TOPIC, weights, lambda second: 1700 if 14 < second < 32 else 550):
                top = ("top", "-g", GROUP, "--interval", 1, "--count", 56)
                return ullage.on_terminal(*top, rows=ROWS, columns=COLUMNS).split("\x1b[H")[-1]
        finally:
            ullage.run("topic", "delete", "-t", TOPIC)


def shapes(row: int, line: str) -> Iterator[str]:
    """Each word is put at its column, and bars are drawn, so that the reader's font is no matter."""
    style = re.search(r"\x1b\[([1-9]\d*)m", line)
    colour, bottom = COLOURS.get(style[1] if style else "", "#b1bac4"), MARGIN + (row + 1) * HEIGHT
    for word in re.finditer(rf"[{BARS}]|\S+(?: \S+)*", re.sub(r"\x1b\[\d*[A-Za-z]", "", line)):
        left = MARGIN + word.start() * WIDTH
        if word[0] in BARS:
            height = (BARS.index(word[0]) + 1) * 2
            size = f'width="{WIDTH - 1}" height="{height}"'
            yield f'<rect x="{left}" y="{bottom - height}" {size} fill="{colour}"/>'
        else:
            place = f'x="{left}" y="{bottom - 3}" textLength="{len(word[0]) * WIDTH}"'
            yield f'<text {place} fill="{colour}">{html.escape(word[0])}</text>'


def draw(screen: str) -> str:
    lines = screen.splitlines()[:-1]
    size = f'width="{COLUMNS * WIDTH + 2 * MARGIN}" height="{len(lines) * HEIGHT + 2 * MARGIN}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">',
            '<rect width="100%" height="100%" rx="6" fill="#0d1117"/>',
            *("".join(shapes(row, line)) for row, line in enumerate(lines)),
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cluster_dir", help="as given to `tests/cluster start --dir`")
    options = parser.parse_args()
    cluster = Cluster(options.cluster_dir)
    build_drivers("debug")
    with tempfile.TemporaryDirectory() as logs:
        picture = draw(capture(Bench(cluster, Path(logs), TARGET / "debug", options)))
    (ROOT / "docs" / "top.svg").write_text(picture, encoding="utf-8")
