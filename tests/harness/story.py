"""Several cases that live through the same faults, since a broker takes long to come back.

A case is a generator that takes a `Trial`. It yields the name of a step to wait until that step has
been taken. Between steps the cases run side by side, and each fails by itself.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from .children import Children
from .cluster import Cluster
from .processes import HarnessError
from .trial import Trial

Case = Callable[[Trial], Iterator[str]]


class Story:
    def __init__(
        self, cluster: Cluster, directory: Path, ullage: Path, cases: Iterable[Case]
    ) -> None:
        self._cluster, self._directory, self._cases = cluster, directory, list(cases)
        self._ullage = ullage
        self._running: dict[Case, Iterator[str]] = {}
        self._awaited: dict[Case, str] = {}
        self._outcomes: dict[Case, Exception | None] = {}

    def play(self, steps: Mapping[str, Callable[[], object]]) -> None:
        """Takes every step, even if no case is left, so that the last can mend the cluster."""
        with ExitStack() as stack, ThreadPoolExecutor(len(self._cases) or 1) as threads:
            for case in self._cases:
                children = stack.enter_context(Children(self._directory / case.__name__))
                name = f"{case.__name__[:30]}-{uuid.uuid4().hex[:8]}"
                trial = Trial(
                    self._cluster, children, self._ullage, f"topic-{name}", f"group-{name}"
                )
                self._running[case] = case(trial)
            list(threads.map(self._advance, self._cases))
            for name, step in steps.items():
                step()
                due = [case for case, awaited in self._awaited.items() if awaited == name]
                list(threads.map(self._advance, due))

    def check(self, case: Case) -> None:
        """Raises what the case raised."""
        if case not in self._outcomes:
            raise HarnessError(f"{case.__name__} still waits until {self._awaited[case]}")
        if error := self._outcomes[case]:
            raise error

    def _advance(self, case: Case) -> None:
        try:
            self._awaited[case] = next(self._running[case])
        except StopIteration:
            self._outcomes[case] = None
        except Exception as error:  # noqa: BLE001
            self._outcomes[case] = error
