"""What a part is given to measure with."""

import copy
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from harness.admin import Admin
from harness.cluster import Cluster

from .builds import Programs
from .drivers import Drivers
from .tasks import Tasks
from .topics import Topics, unique

T = TypeVar("T")
R = TypeVar("R")


class Bench:
    """One for each cluster, so the parts share its backlogs and its warm JVMs."""

    def __init__(self, cluster: Cluster, directory: Path, built: Path, options: Namespace) -> None:
        """`built` is where cargo has put the library and the drivers."""
        self.cluster, self.directory = cluster, directory
        self.options, self.built = options, built
        # Only some scripts offer these two options.
        self.shrink: int = getattr(options, "shrink", 1)
        clients = getattr(options, "clients", None)
        self.topics = Topics(cluster, self.shrink)
        programs, logs = Programs(built), directory / unique("tasks")
        self.tasks = Tasks(cluster, self.topics, programs, logs, clients)

    @property
    def admin(self) -> Admin:
        """Made anew each time, since an earlier one takes a restarted master for dead."""
        return self.cluster.admin

    @contextmanager
    def on_another_cluster(self, **options: Any) -> Iterator["Bench"]:
        """The same clients, on a new cluster that is like this one but for the `options`."""
        state, directory = self.cluster.state, self.directory / unique("cluster")
        options = {"settings": state.settings, "broker_jvm": state.broker_jvm, **options}
        with Cluster.start(directory, state.version, state.layout, **options) as cluster:
            other = copy.copy(self)
            other.cluster, other.topics = cluster, Topics(cluster, self.shrink)
            other.tasks = self.tasks.on(cluster, other.topics)
            yield other

    def drivers(self) -> Drivers:
        return Drivers(self.cluster, self.directory, self.built)


def side_by_side(measure: Callable[[T], R], cases: Sequence[T]) -> list[R]:
    """For cases that mostly wait, and so do not disturb each other."""
    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(measure, cases))
