"""What the consumer's benchmarks share: the command line, the cluster and the tables."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.cache import VERSIONS
from harness.children import Children
from harness.cluster import Cluster
from harness.member import Member, start_member
from harness.peers import JavaPeer, JavaPeers

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "measurements.md"
# The JVM's own compilers and collector, and a heap that holds what its thresholds let in.
JVM_OPTIONS = ("-Xmx4g",)

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Table:
    """Each row ends with the machine's load when it was measured, and a verdict."""

    columns: Sequence[str]
    rows: list[list[str]] = field(default_factory=list)
    missed: int = 0
    # Files for docs/, by name.
    figures: dict[str, str] = field(default_factory=dict)

    def add(self, *cells: object, met: bool | None = None, load: float | None = None) -> None:
        verdict = {True: "met", False: "**missed**", None: ""}[met]
        load = load_average() if load is None else load
        self.rows.append([*map(str, cells), f"{load:.1f}", verdict])
        self.missed += met is False
        print(_row(self.rows[-1]), file=sys.stderr, flush=True)

    def __str__(self) -> str:
        head = [*self.columns, "Load", "Target"]
        return "\n".join([_row(head), "|" + "---|" * len(head), *map(_row, self.rows)])


class Clients:
    """Starts the processes of one measurement, from any thread."""

    def __init__(self, bench: "Bench", stack: ExitStack) -> None:
        self._cluster = bench.cluster
        self._directory = bench.directory
        self._stack = stack

    def ours(self, topics: str, group: str, **options: Any) -> Member:
        children = self._children(group)
        return start_member(children, self._cluster, topics, group, profile="release", **options)

    def java(self, topics: str, group: str, **options: Any) -> JavaPeer:
        peers = JavaPeers(self._cluster, self._children(group), jvm_options=JVM_OPTIONS)
        return peers.consumer(topics, group, **options)

    def producer(self, topic: str, **options: Any) -> JavaPeer:
        return JavaPeers(self._cluster, self._children(topic)).producer(topic, **options)

    def _children(self, name: str) -> Children:
        return self._stack.enter_context(Children(self._directory / unique(name)))


@dataclass
class Bench:
    cluster: Cluster
    directory: Path
    # Topics that several parts read, by kind.
    backlogs: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def clients(self) -> Iterator[Clients]:
        with ExitStack() as stack:
            yield Clients(self, stack)


def load_average() -> float:
    return os.getloadavg()[0]


def unique(kind: str) -> str:
    return f"{kind}-{uuid.uuid4().hex[:8]}"


def side_by_side(measure: Callable[[T], R], cases: Sequence[T]) -> list[R]:
    """For cases that mostly wait, and so do not disturb each other."""
    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(measure, cases))


def total(member: Member, name: str, start_us: float = 0, end_us: float = float("inf")) -> int:
    """Adds up one member of a quiet consumer's tallies."""
    return sum(t[name] for t in member.events("tally") if start_us <= t["start_us"] < end_us)


def main(
    description: str | None, parts: Mapping[str, Callable[[Bench], Table]], versions: Sequence[str]
) -> None:
    """Runs the parts, and exits with 1 if a target was missed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--rocketmq", choices=VERSIONS, help=f"by default {' and '.join(versions)}")
    where.add_argument("--cluster-dir", help="use this running two-master cluster")
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    parser.add_argument("--logs", type=Path, help="keep the processes' output in this directory")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part is named {', '.join(sorted(unknown))}; there are {', '.join(parts)}")
    build = ["cargo", "build", "--quiet", "--release", "--no-default-features", "--example=member"]
    subprocess.run(build, cwd=ROOT, check=True)

    if arguments.cluster_dir:
        versions = [Cluster(arguments.cluster_dir).version]
    missed = 0
    for version in [arguments.rocketmq] if arguments.rocketmq else versions:
        with _bench(version, arguments.cluster_dir, arguments.logs) as bench:
            for name in arguments.parts or parts:
                began = time.monotonic()
                table = parts[name](bench)
                text = f"RocketMQ {version}, {os.cpu_count()} cores:\n\n{table}"
                print(f"\n## {name} ({time.monotonic() - began:.0f} s)\n\n{text}\n", flush=True)
                missed += table.missed
                if arguments.write:
                    _write(name, version, text, table.figures)
    sys.exit(f"Targets missed: {missed}" if missed else 0)


@contextmanager
def _bench(version: str, cluster_directory: str | None, logs: Path | None) -> Iterator[Bench]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if cluster_directory:
            cluster = Cluster(cluster_directory)
        else:
            cluster = stack.enter_context(Cluster.start(scratch / "cluster", version))
        yield Bench(cluster, logs or scratch)


def _write(name: str, version: str, text: str, figures: Mapping[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->`, or `<!-- NAME VERSION -->`, and the end mark."""
    marks = rf"(<!-- {name}(?: {re.escape(version)})? -->\n).*?(<!-- end -->)"
    page, count = re.subn(
        marks, lambda found: f"{found[1]}{text}\n{found[2]}", PAGE.read_text(), flags=re.DOTALL
    )
    if count != 1:
        sys.exit(f"{PAGE} needs one place for the table {name}, and has {count}")
    PAGE.write_text(page)
    for file, contents in figures.items():
        PAGE.with_name(file).write_text(contents)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
