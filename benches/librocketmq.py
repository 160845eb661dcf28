#!/usr/bin/env python3
"""Runs one Python program on the official librocketmq and on ours, and prints how each fared.

The program uses PyPI's `rocketmq`. For ours, only the library inside that package is replaced.
"""

import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from framework.bench import Bench
from framework.builds import SOURCES, TARGET
from framework.script import Script
from framework.tables import Table
from framework.topics import unique

from harness import librocketmq
from harness.children import Child, Children
from harness.processes import HarnessError
from harness.waiting import wait_until

PREFIX = TARGET / "speed" / "librocketmq"
ROUNDS = 3
BLOCKED_S = 5
MEMBERS = 3
RESTART_PAUSE_S = 3


@dataclass
class Library:
    bench: Bench
    children: Children
    package: Path

    def start(self, task: str, topic: str, group: str, number: int = 0) -> Child:
        environment = {"PYTHONPATH": str(self.package), "HOME": str(self.children.directory)}
        environment |= {"NAMESRV_ADDR": self.bench.cluster.name_servers}
        command = sys.executable, SOURCES / "dropin.py", task, topic, group, number
        return self.children.start(*command, environment=environment)


def rate_of(child: Child) -> float:
    rate = float(child.wait_until(child.json_lines, "its rate")[0]["rate"])
    child.kill()
    return rate


def send_rate(library: Library) -> float:
    topic, _ = library.bench.topics.on_one("sends", 4)
    return rate_of(library.start("send_flat_out", topic, unique("shop"), 2))


def drain_rate(library: Library) -> float:
    backlog = library.bench.topics.backlog(64_000, 1024)
    group = library.bench.topics.group(backlog.topics, backlog.queues)
    return rate_of(library.start("drain", backlog.topics[0], group, backlog.messages))


def blocked_mebibytes(library: Library) -> float:
    backlog = library.bench.topics.backlog(16_000, 32 << 10)
    group = library.bench.topics.group(backlog.topics, backlog.queues)
    member = library.start("block", backlog.topics[0], group)
    member.wait_until(member.json_lines, "a message")
    time.sleep(BLOCKED_S)
    status = Path(f"/proc/{member.process.pid}/status").read_text()
    member.kill()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def rolling_restart(library: Library) -> tuple[int, int]:
    """Returns the repeats and the messages. Each member shuts down, and then another starts."""
    topic, _ = library.bench.topics.on_one("rolling", 8)
    group = library.bench.topics.group([topic], 8)
    producer = library.start("send_steadily", topic, unique("shop"), 300)

    def join() -> Child:
        member = library.start("work", topic, group, 10)
        member.wait_until(member.json_lines, "a message")
        return member

    def shut_down(child: Child) -> None:
        child.close_input()
        if status := child.wait():
            raise HarnessError(f"{child.name} exited with {status}: {child.stderr}")

    def handled() -> list[int]:
        return [line["handled"] for member in members for line in member.json_lines()]

    members = [join() for _ in range(MEMBERS)]
    for member in members[:MEMBERS]:
        time.sleep(RESTART_PAUSE_S)
        shut_down(member)
        members.append(join())
    shut_down(producer)
    sent = int(producer.json_lines()[0]["sent"])
    wait_until(lambda: set(handled()) == set(range(sent)), "every message")
    repeats = len(handled()) - sent
    for member in members[MEMBERS:]:
        member.kill()
    return repeats, sent


def measure(bench: Bench) -> Table:
    table = Table(["", "ullage", "Official", "Ratio"])
    ours = PREFIX / "lib" / "librocketmq.so"
    package = librocketmq.bundling_client_on(ours, bench.directory / "on-ullage")
    with Children(bench.directory / "librocketmq") as children:
        both = [Library(bench, children, at) for at in (package, librocketmq.bundling_client())]

        def compare(name: str, figure: Callable[[Library], float], rounds: int) -> None:
            runs = [[figure(library) for library in both] for _ in range(rounds)]
            ours, theirs = map(median, zip(*runs, strict=True))
            table.add(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")

        compare("Synchronous sends a second", send_rate, ROUNDS)
        compare("Messages consumed a second", drain_rate, ROUNDS)
        compare("Peak MiB under a blocked handler", blocked_mebibytes, 1)
        counts = [f"{repeats:,} in {sent:,}" for repeats, sent in map(rolling_restart, both)]
        table.add("Repeats in a rolling restart", *counts, "")
    return table


def build(library: Path | None) -> None:
    core = [f"CORE={library / 'libullage.a'}", f"BUILD={PREFIX / 'build'}"] if library else []
    librocketmq.install(PREFIX, *core)
    librocketmq.bundling_client()


if __name__ == "__main__":
    script = Script(__doc__, {"librocketmq": measure}, page="librocketmq.md")
    script.run(lambda: build(script.parse_args().library))
