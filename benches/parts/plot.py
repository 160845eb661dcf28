"""Stacked line charts over phases of equal length, as a small SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

LEFT, WIDTH, TOP, HEIGHT, GAP = 50, 600, 50, 100, 34
COLOURS = ("#0072b2", "#999999", "#e69f00")


class Panel(NamedTuple):
    title: str
    lines: Mapping[str, Sequence[float]]


def draw(panels: Sequence[Panel], phases: Sequence[str]) -> str:
    """The first line of each panel is drawn on top."""
    bottom = TOP + len(panels) * (HEIGHT + GAP) - GAP
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 10}" '
            f'height="{bottom + 26}" font-family="sans-serif" font-size="12">'
        ),
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, name in enumerate(panels[0].lines):
        parts.append(_text(LEFT + 150 * index, 18, f"━ {name}", colour=COLOURS[index]))
    for index, phase in enumerate(phases):
        parts.append(
            _text(LEFT + WIDTH * (index + 0.5) / len(phases), bottom + 17, phase, "middle")
        )
    for index, panel in enumerate(panels):
        parts += _panel(panel, TOP + index * (HEIGHT + GAP), len(phases))
    return "\n".join([*parts, "</svg>\n"])


def _panel(panel: Panel, top: int, phases: int) -> list[str]:
    most = max(max(values) for values in panel.lines.values())
    ceiling = float(f"{most * 1.1:.2g}")
    parts = [
        _text(LEFT, top - 6, panel.title),
        _text(LEFT - 5, top + 9, f"{ceiling:,.0f}", "end"),
        _text(LEFT - 5, top + HEIGHT, "0", "end"),
    ]
    for phase in range(phases):
        place = f'x="{LEFT + WIDTH * phase / phases:.0f}" y="{top}"'
        size = f'width="{WIDTH / phases:.0f}" height="{HEIGHT}"'
        parts.append(f'<rect {place} {size} fill="none" stroke="#dddddd"/>')
    for colour, values in reversed(list(zip(COLOURS, panel.lines.values(), strict=True))):
        points = " ".join(
            f"{LEFT + WIDTH * (at + 0.5) / len(values):.0f},{top + HEIGHT * (1 - y / ceiling):.0f}"
            for at, y in enumerate(values)
        )
        parts.append(
            f'<polyline fill="none" stroke="{colour}" stroke-width="2" points="{points}"/>'
        )
    return parts


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "black") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'
