"""What the benchmarks share: the command line, the cluster and the tables."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.cache import VERSIONS
from harness.children import Children
from harness.cluster import Cluster
from harness.command_line import CommandLine
from harness.member import Member, start_member
from harness.peers import JavaPeer, JavaPeers
from harness.processes import HarnessError
from harness.sender import start_sender

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "measurements.md"
COMMAND = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "ullage"
# The JVM's own compilers and collector, and a heap that holds what its thresholds let in.
JVM_OPTIONS = ("-Xmx4g",)
# What a failing process leads to. A timeout is an OSError, and bad output a ValueError.
FAILURES = (HarnessError, OSError, ValueError, subprocess.SubprocessError)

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
        return markdown([*self.columns, "Load", "Target"], self.rows)


class Clients:
    """Starts the processes of one measurement, from any thread."""

    def __init__(self, bench: "Bench", stack: ExitStack) -> None:
        self._cluster = bench.cluster
        self._directory = bench.directory
        self._profile = bench.profile
        self._stack = stack

    def ours(self, topics: str, group: str, **options: Any) -> Member:
        children = self._children(group)
        return start_member(
            children, self._cluster, topics, group, profile=self._profile, **options
        )

    def command_line(self) -> CommandLine:
        """Only the debug profile builds it."""
        children = self._children("ullage")
        return CommandLine(COMMAND, children, self._cluster.name_servers)

    def java(self, topics: str, group: str, **options: Any) -> JavaPeer:
        peers = JavaPeers(self._cluster, self._children(group), jvm_options=JVM_OPTIONS)
        return peers.consumer(topics, group, **options)

    def producer(self, topic: str, **options: Any) -> JavaPeer:
        return JavaPeers(self._cluster, self._children(topic)).producer(topic, **options)

    def sender(self, topic: str, mode: str, **options: Any) -> JavaPeer:
        children = self._children(topic)
        return start_sender(children, self._cluster, topic, mode, profile="release", **options)

    def _children(self, name: str) -> Children:
        return self._stack.enter_context(Children(self._directory / unique(name)))


@dataclass
class Bench:
    cluster: Cluster
    directory: Path
    profile: str = "release"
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


def command_line(
    description: str | None, parts: Collection[str], versions: Sequence[str], page: Path
) -> argparse.ArgumentParser:
    def part(name: str) -> str:
        if name not in parts:
            raise argparse.ArgumentTypeError(f"{name} is none of {', '.join(parts)}")
        return name

    parser = argparse.ArgumentParser(description=description)
    parser.set_defaults(page=page, versions=versions)
    parser.add_argument(
        "parts", nargs="*", type=part, metavar="PART", help=f"any of {', '.join(parts)}"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--rocketmq", choices=VERSIONS, help=f"by default {' and '.join(versions)}")
    where.add_argument("--cluster-dir", help="use this running two-master cluster")
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{page.name}")
    parser.add_argument("--logs", type=Path, help="keep the processes' output in this directory")
    return parser


def build_release(*arguments: str) -> None:
    # The Java and Python bindings need the mock, and one set of features saves building twice.
    features = ["--no-default-features", "--features=mock"]
    subprocess.run(
        ["cargo", "build", "--quiet", "--release", *features, *arguments], cwd=ROOT, check=True
    )


def build_debug() -> None:
    subprocess.run(
        ["cargo", "build", "--quiet", "--bins", "--example=member"], cwd=ROOT, check=True
    )


def main(
    description: str | None, parts: Mapping[str, Callable[[Bench], Table]], versions: Sequence[str]
) -> None:
    arguments = command_line(description, parts, versions, PAGE).parse_args()
    build_release("--example=member", "--example=sender")
    run(arguments, parts, nullcontext)


def run(
    arguments: argparse.Namespace,
    parts: Mapping[str, Callable[[T], Table]],
    equip: Callable[[Bench], AbstractContextManager[T]],
    **cluster_options: Any,
) -> None:
    """Runs the parts on what `equip` makes, and exits with 1 if one fails or misses a target."""
    versions = [arguments.rocketmq] if arguments.rocketmq else arguments.versions
    if arguments.cluster_dir:
        versions = [Cluster(arguments.cluster_dir).version]
    missed = failed = 0
    for version in versions:
        with _bench(version, arguments, cluster_options) as bench, equip(bench) as equipment:
            for name in arguments.parts or parts:
                began = time.monotonic()
                try:
                    table = parts[name](equipment)
                except FAILURES:
                    traceback.print_exc()
                    failed += 1
                    continue
                text = f"RocketMQ {version}, {os.cpu_count()} cores:\n\n{table}"
                print(f"\n## {name} ({time.monotonic() - began:.0f} s)\n\n{text}\n", flush=True)
                missed += table.missed
                if arguments.write:
                    _write(arguments.page, name, version, text, table.figures)
    sys.exit(f"Targets missed: {missed}; parts failed: {failed}" if missed or failed else 0)


@contextmanager
def _bench(
    version: str, arguments: argparse.Namespace, cluster_options: Mapping[str, Any]
) -> Iterator[Bench]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if arguments.cluster_dir:
            cluster = Cluster(arguments.cluster_dir)
        else:
            cluster = Cluster.start(scratch / "cluster", version, **cluster_options)
            stack.enter_context(cluster)
        yield Bench(cluster, arguments.logs or scratch)


def _write(page: Path, name: str, version: str, text: str, figures: Mapping[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->`, or `<!-- NAME VERSION -->`, and the end mark."""
    marks = rf"(<!-- {name}(?: {re.escape(version)})? -->\n).*?(<!-- end -->)"
    written, count = re.subn(
        marks, lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text(), flags=re.DOTALL
    )
    if count != 1:
        sys.exit(f"{page} needs one place for the table {name}, and has {count}")
    page.write_text(written)
    for file, contents in figures.items():
        page.with_name(file).write_text(contents)


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join([_row(head), "|" + "---|" * len(head), *map(_row, rows)])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
