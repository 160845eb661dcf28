"""Gives tasks to the clients' programs, checks their answers, and repeats that in turns."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from parts.bench import FAILURES, Bench, unique
from parts.plot import rounded

from harness.admin import Queue
from harness.cache import free_port
from harness.children import Child, Children
from harness.processes import HarnessError
from harness.relay import Relay, detour

from .backlog import BROKER, Backlog
from .builds import Programs
from .clients import Client
from .results import CPU, MEMORY, RATE, Case, Run, Runs

# A broker with the JVM's full compilers, so that it holds no client back more than it must.
CLUSTER: dict[str, Any] = {
    "layout": "one",
    "broker_jvm": ("-Xms2g", "-Xmx2g", "-Xmn1g", "-XX:+UseParallelGC"),
    "settings": {"mappedFileSizeCommitLog": str(1 << 30)},
    "lifetime_minutes": 120,
}
_TASK_TIMEOUT = 60
_WARM_UP_MESSAGES = 4_000_000


class Task:
    """A task under way. programs/README.md describes them."""

    def __init__(self, child: Child, line: str) -> None:
        self.child = child
        self._earlier = len(child.json_lines())
        child.write(f"{line}\n")

    def answer(self) -> dict[str, Any]:
        child = self.child
        lines = child.wait_until(
            lambda: child.json_lines()[self._earlier :], "its answer", _TASK_TIMEOUT
        )
        return lines[0]

    def costs(self) -> Run:
        answer = self.answer()
        status = Path(f"/proc/{self.child.process.pid}/status").read_text()
        return {
            RATE: answer["messages"] / answer["seconds"],
            CPU: answer["cpu_seconds"] / answer["messages"] * 1e6,
            MEMORY: int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024,
        }

    def expect(self, **expected: int) -> None:
        answer = self.answer()
        found = {name: answer[name] for name in expected}
        if found != expected:
            raise HarnessError(f"messages were lost or repeated: {found}, not {expected}")

    def cpu_seconds(self) -> float:
        # Linux's number for the CPU clock of another process.
        return time.clock_gettime(~self.child.process.pid << 3 | 2)


class Lab:
    def __init__(self, bench: Bench, programs: Programs, runs: int, shrink: int) -> None:
        self.admin, self.runs, self.shrink = bench.cluster.admin, runs, shrink
        self.broker = bench.cluster.node(BROKER)
        self._cluster, self._programs = bench.cluster, programs
        self._children = Children(bench.directory / unique("speed"))
        self._jvms: dict[object, Child] = {}
        # The JVM in which each client's consumer was compiled, or None if that failed.
        self._warmed: dict[Client, Child | None] = {}
        self._backlogs: dict[object, Backlog] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._children.__exit__(*failure)

    def backlog(self, messages: int, size: int, queues: int = 16, topics: int = 1) -> Backlog:
        """Stored once, and read by many groups."""
        depth = max(1, messages // self.shrink // queues // topics)
        if (key := (depth, size, queues, topics)) not in self._backlogs:
            backlog = Backlog(tuple(unique("speed") for _ in range(topics)), queues, depth, size)
            backlog.store(self.admin)
            self._backlogs[key] = backlog
        return self._backlogs[key]

    def topic(self, queues: int = 16) -> str:
        self.admin.create_topic(topic := unique("speed"), queues, brokers=[BROKER])
        return topic

    def group(self, topics: Sequence[str], queues: int) -> str:
        """A new group with its offsets at 0, since PyPI's client cannot be told to start there."""
        group = unique("speed")
        self.admin.try_pull(topics[0], Queue(BROKER, 0), 0, group)
        for topic in topics:
            for id in range(queues):
                self.admin.set_group_offset(group, topic, Queue(BROKER, id), 0)
        return group

    @contextmanager
    def task(
        self, client: Client, kind: str, settings: Mapping[str, object], *, cold: bool = False
    ) -> Iterator[Task]:
        """In a new process; but a JVM is kept for its next task, unless it is to be `cold`."""
        key = client.program, client.jvm_options
        keep = client.is_jvm and not cold
        child = self._jvms.pop(key, None) if keep else None
        if not child:
            command, environment = client.launch(self._programs, self._children.directory)
            child = self._children.start(*command, environment=environment)
        settings = {"name_servers": self._cluster.name_servers, **client.settings, **settings}
        try:
            yield Task(child, " ".join([kind, *(f"{k}={v}" for k, v in settings.items())]))
            if keep:
                Task(child, "stop").answer()
                self._jvms[key] = child
        finally:
            if self._jvms.get(key) is not child:
                child.kill()

    def drain(self, client: Client, backlog: Backlog, **settings: object) -> Run:
        self.warm(client)
        return self._drain(client, backlog, **settings)

    def _drain(self, client: Client, backlog: Backlog, **settings: object) -> Run:
        group = self.group(backlog.topics, backlog.queues)
        topics, messages = ",".join(backlog.topics), backlog.messages
        settings |= {"group": group, "topics": topics, "messages": messages}
        with self.task(client, "drain", settings) as task:
            task.expect(messages=messages, checksum=backlog.checksum, bytes=messages * backlog.size)
            return task.costs()

    def warm(self, client: Client) -> None:
        """Has a JVM compile its consumer, unless it has done so."""
        if not client.is_jvm:
            return
        if client in self._warmed:
            if not (jvm := self._warmed[client]):
                raise HarnessError("it failed to warm up")
            if jvm.process.poll() is None:
                return
        self._warmed[client] = None
        self._replay(client, _WARM_UP_MESSAGES, 128)
        self._warmed[client] = self._jvms[client.program, client.jvm_options]

    def replay(self, client: Client, messages: int, size: int) -> Run:
        """Drains a backlog that only the replay server has, made of one real reply."""
        self.warm(client)
        return self._replay(client, messages, size)

    def _replay(self, client: Client, messages: int, size: int) -> Run:
        sample = self.backlog(512 * self.shrink, size)
        backlog = replace(sample, depth=max(1, messages // self.shrink // sample.queues))
        topic, port = sample.topics[0], free_port()
        records = self._children.directory / "records"
        records.write_bytes(self.admin.try_pull(topic, Queue(BROKER, 0), 0).checked().body)
        with ExitStack() as stack:
            arguments = port, self.broker.port, topic, backlog.depth, records
            server = self._children.start(self._programs.replay, *arguments)
            stack.callback(server.kill)
            server.wait_until(server.json_lines, "its start")
            name_server = stack.enter_context(self.detour(f"127.0.0.1:{port}"))
            return self._drain(client, backlog, name_servers=name_server.address)

    def detour(self, address: str) -> Relay:
        return detour(self._cluster, BROKER, address)

    def measure(
        self,
        cases: Iterable[Case],
        run: Callable[[Case], Run],
        warm: Callable[[Case], object] = lambda _: None,
    ) -> Runs:
        """Every other round goes backwards. A case that fails drops out."""
        runs = Runs({case: [] for case in cases})
        for turn in range(self.runs + 1):
            for case in list(runs.runs)[:: -1 if turn % 2 else 1]:
                if case in runs.failures:
                    continue
                try:
                    if not turn:
                        warm(case)
                        continue
                    runs.runs[case].append(figures := run(case))
                    outcome = "; ".join(f"{name} {rounded(it)}" for name, it in figures.items())
                except FAILURES as failure:
                    outcome = str(failure)
                    runs.failures[case] = outcome.splitlines()[0][:200]
                print(turn, case.workload, f"{case.client.name}: {outcome}", file=sys.stderr)
        return runs
