"""Whether the memory, threads and descriptors of long-lived processes stay flat."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .logs import Line

# Five minutes. A shorter run is all warm-up.
_LEAST_SAMPLES = 60
# The growth that still counts as flat: a share and an amount, together.
_TOLERANCE = {"memory_kib": (0.05, 512), "threads": (0, 1), "descriptors": (0, 2)}


@dataclass
class Usage:
    """The medians of the run's second quarter and of its last, which pass over each fault's peak."""

    process: str
    early: dict[str, float]
    late: dict[str, float]

    def growing(self) -> Iterator[str]:
        for name, (share, amount) in _TOLERANCE.items():
            if self.late[name] > self.early[name] * (1 + share) + amount:
                yield f"{name} from {self.early[name]:g} to {self.late[name]:g}"


def measure(samples: dict[str, list[Line]]) -> list[Usage]:
    return [
        Usage(process, _quarter(lines, 1), _quarter(lines, 3))
        for process, lines in sorted(samples.items())
        if len(lines) >= _LEAST_SAMPLES
    ]


def _quarter(lines: list[Line], index: int) -> dict[str, float]:
    part = lines[len(lines) * index // 4 : len(lines) * (index + 1) // 4]
    return {name: median(line[name] for line in part) for name in _TOLERANCE}
