"""Runs, their medians and spreads, and how they stand against the targets."""

import operator
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from parts.bench import Table, markdown
from parts.plot import rounded

from .clients import Client

Run = Mapping[str, float]

RATE = "Messages/s"
CPU = "CPU per message, µs"
MEMORY = "Peak memory, MiB"

_RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "at most": operator.le,
    "at least": operator.ge,
    "under": operator.lt,
}


class Case(NamedTuple):
    client: Client
    workload: str = ""


@dataclass
class Runs:
    """A case that failed once has no runs, but a cause."""

    runs: dict[Case, list[Run]]
    failures: dict[Case, str] = field(default_factory=dict)

    def median(self, case: Case, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs[case])

    def cell(self, case: Case, figure: str) -> str:
        if case in self.failures:
            return "failed"
        values = [run[figure] for run in self.runs[case]]
        spread = f"{rounded(min(values))}–{rounded(max(values))}"
        return f"**{rounded(self.median(case, figure))}** ({spread})"


class Results(Table):
    """Every case's figures, and under them the targets."""

    def __init__(self, runs: Runs, figures: Sequence[str]) -> None:
        super().__init__(["Figure", "Of", "Against", "Result", "Wanted"])
        self._runs, self._figures = runs, figures

    def compare(
        self, figure: str, case: Case, rivals: Iterable[Case], relation: str, bound: float
    ) -> None:
        """Judges the ratio to the best of `rivals`. If any has no figure, there is no verdict."""
        runs, rivals, wanted = self._runs, list(rivals), f"{relation} {bound:.3g}×"
        measured = [rival for rival in rivals if rival not in runs.failures]
        if case in runs.failures or not measured:
            return self.add(figure, _label(case), "", "not measured", wanted, met=False)
        best = (max if figure == RATE else min)(measured, key=lambda it: runs.median(it, figure))
        ratio = runs.median(case, figure) / runs.median(best, figure)
        met = _RELATIONS[relation](ratio, bound) if measured == rivals else None
        self.add(figure, _label(case), _label(best), f"{rounded(ratio)}×", wanted, met=met)

    def limit(self, figure: str, case: Case, bound: float) -> None:
        met = case not in self._runs.failures and self._runs.median(case, figure) < bound
        self.add(figure, _label(case), "", self._runs.cell(case, figure), f"under {bound}", met=met)

    def __str__(self) -> str:
        runs = self._runs
        rows = [
            [_label(case), *(runs.cell(case, it) for it in self._figures)] for case in runs.runs
        ]
        head = f"Client (runs of each: {max(map(len, runs.runs.values()))})"
        sections = [markdown([head, *self._figures], rows)]
        sections += [f"{_label(case)} failed: {why}" for case, why in runs.failures.items()]
        return "\n\n".join([*sections, super().__str__()] if self.rows else sections)


def _label(case: Case) -> str:
    return f"{case.workload}: {case.client.name}" if case.workload else case.client.name
