"""Clients measured in turns: their medians and spreads, and how they stand against each other."""

import operator
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from harness.processes import HarnessError

from .clients import Client
from .plot import rounded
from .tables import FAILURES, Table, markdown

Run = Mapping[str, float]

RATE = "Messages/s"
CPU = "CPU per message, µs"
MEMORY = "Peak memory, MiB"
HELD = "Lock held per message, ns"
HELD_BY_IO = "Of that by the I/O thread, ns"
IO = "The I/O thread's CPU per message, ns"
SAMPLES = "Samples"

_RELATIONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


class LeftOut(HarnessError):
    """The command line has not chosen this client."""


class Case(NamedTuple):
    client: Client
    workload: str = ""

    def __str__(self) -> str:
        return f"{self.workload}: {self.client.name}" if self.workload else self.client.name


class Comparison(Table):
    """Every case's figures, and under them the ratios and targets."""

    def __init__(self, cases: Iterable[Case], figures: Sequence[str]) -> None:
        super().__init__(["Figure", "Of", "Against", "Result", "Wanted"])
        self._figures = figures
        self.runs: dict[Case, list[Run]] = {case: [] for case in cases}
        self.failures: dict[Case, str] = {}

    def measure(
        self, rounds: int, run: Callable[[Case], Run], warm: Callable[[Case], object] | None = None
    ) -> None:
        """Round 0 only warms. Every other round goes backwards. A case that fails drops out."""
        for turn in range(rounds + 1):
            for case in list(reversed(self.runs) if turn % 2 else self.runs):
                try:
                    if turn == 0 and warm:
                        warm(case)
                    elif turn > 0 and case not in self.failures:
                        self.runs[case].append(figures := run(case))
                        shown = "; ".join(f"{name} {rounded(it)}" for name, it in figures.items())
                        print(f"{turn} {case}: {shown}", file=sys.stderr)
                except LeftOut:
                    del self.runs[case]
                except FAILURES as failure:
                    self.failures[case] = str(failure).partition("\n")[0][:200]
                    print(f"{turn} {case}: {failure}", file=sys.stderr)

    def median(self, case: Case, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs[case])

    def compare(
        self, figure: str, case: Case, rivals: Sequence[Case], relation: str = "", bound: float = 1
    ) -> None:
        """Adds the ratio to the best rival. A verdict needs a relation and every rival's figure."""
        wanted = f"{relation} {bound:.3g}×" if relation else ""
        if case not in self.runs or not any(rival in self.runs for rival in rivals):
            return None
        measured = [rival for rival in rivals if rival in self.runs and rival not in self.failures]
        if case in self.failures or not measured:
            return self.add(figure, case, "", "not measured", wanted, met=False)
        best = (max if figure == RATE else min)(measured, key=lambda it: self.median(it, figure))
        ratio = self.median(case, figure) / self.median(best, figure)
        is_judged = relation and len(measured) == len(rivals)
        met = _RELATIONS[relation](ratio, bound) if is_judged else None
        self.add(figure, case, best, f"{rounded(ratio)}×", wanted, met=met)

    def limit(self, figure: str, case: Case, bound: float) -> None:
        met = case not in self.failures and self.median(case, figure) < bound
        self.add(figure, case, "", self._cell(case, figure), f"under {bound}", met=met)

    def __str__(self) -> str:
        rows = [[str(case), *(self._cell(case, it) for it in self._figures)] for case in self.runs]
        head = f"Client (runs of each: {max(map(len, self.runs.values()), default=0)})"
        sections = [markdown([head, *self._figures], rows)]
        sections += [f"{case} failed: {why}" for case, why in self.failures.items()]
        return "\n\n".join([*sections, super().__str__()] if self.rows else sections)

    def _cell(self, case: Case, figure: str) -> str:
        if case in self.failures:
            return "failed"
        values = [run[figure] for run in self.runs[case]]
        spread = f"{rounded(min(values))}–{rounded(max(values))}"
        return f"**{rounded(self.median(case, figure))}** ({spread})"
