"""Gives tasks to the programs of benches/programs, and checks their answers."""

import copy
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.admin import Queue
from harness.cache import free_port
from harness.children import Child, Children
from harness.cluster import Cluster
from harness.processes import HarnessError
from harness.relay import detour

from .builds import Programs, compile_c
from .clients import Client
from .comparison import CPU, HELD, HELD_BY_IO, IO, MEMORY, RATE, SAMPLES, LeftOut, Run
from .drivers import peak_mib
from .topics import BROKER, Backlog, Topics

_TASK_TIMEOUT = 60
_WARM_UP_MESSAGES = 4_000_000


class Task:
    """A task under way. benches/programs/README.md describes them."""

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
        costs = {
            RATE: answer["messages"] / answer["seconds"],
            CPU: answer["cpu_seconds"] / answer["messages"] * 1e6,
            MEMORY: peak_mib(self.child),
        }
        if samples := answer.get("samples"):
            sample_ns = costs[CPU] * 1000 / max(samples["all"], 1)
            kinds = {HELD: "held", HELD_BY_IO: "io_held", IO: "io"}
            costs |= {figure: samples[kind] * sample_ns for figure, kind in kinds.items()}
            costs[SAMPLES] = samples["all"]
        return costs

    def expect(self, **expected: int) -> None:
        answer = self.answer()
        found = {name: answer[name] for name in expected}
        if found != expected:
            raise HarnessError(f"messages were lost or repeated: {found}, not {expected}")

    def cpu_seconds(self) -> float:
        # Linux's number for the CPU clock of another process.
        return time.clock_gettime(~self.child.process.pid << 3 | 2)


class Tasks:
    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        programs: Programs,
        logs: Path,
        chosen: re.Pattern[str] | None,
    ) -> None:
        """Only the clients whose names match `chosen` are started."""
        self._chosen = chosen
        self._cluster, self._topics, self._programs = cluster, topics, programs
        # The replay server needs a broker with no TLS and no proxy.
        self._first = self
        self.children = Children(logs)
        self._jvms: dict[object, Child] = {}
        # The JVM in which each client's consumer was compiled, or None if that failed.
        self._warmed: dict[Client, Child | None] = {}

    def on(self, cluster: Cluster, topics: Topics) -> "Tasks":
        """Tasks for another cluster, which go to the same JVMs."""
        other = copy.copy(self)
        other._cluster, other._topics = cluster, topics
        return other

    @contextmanager
    def start(
        self, client: Client, kind: str, settings: Mapping[str, object], *, cold: bool = False
    ) -> Iterator[Task]:
        """In a new process; but a JVM is kept for its next task, unless it is to be `cold`."""
        self._check_chosen(client)
        key = client.program, client.jvm_options
        keep = client.is_jvm and not cold
        child = self._jvms.pop(key, None) if keep else None
        if not child:
            command, environment = client.launch(self._programs, self.children.directory)
            child = self.children.start(*command, environment=environment)
        settings = {"name_servers": self._cluster.name_servers, **client.settings, **settings}
        try:
            yield Task(child, " ".join([kind, *(f"{k}={v}" for k, v in settings.items())]))
            if keep:
                Task(child, "stop").answer()
                self._jvms[key] = child
        finally:
            if self._jvms.get(key) is not child:
                child.kill()

    def _check_chosen(self, client: Client) -> None:
        if self._chosen and not self._chosen.search(client.name):
            raise LeftOut(client.name)

    def drain(self, client: Client, backlog: Backlog, **settings: object) -> Run:
        self.warm(client)
        return self._drain(client, backlog, **settings)

    def _drain(self, client: Client, backlog: Backlog, **settings: object) -> Run:
        if client.is_popping:
            group = self._topics.pop_group(backlog.topics)
        else:
            group = self._topics.group(backlog.topics, backlog.queues)
        if "failing_every" in settings:
            self._topics.prepare_retries(group)
        if client.program == "bare":
            settings |= {"port": self._cluster.node(BROKER).port, "queues": backlog.queues}
        topics, messages = ",".join(backlog.topics), backlog.messages
        settings |= {"group": group, "topics": topics, "messages": messages}
        with self.start(client, "drain", settings) as task:
            task.expect(messages=messages, checksum=backlog.checksum, bytes=messages * backlog.size)
            return task.costs()

    def warm(self, client: Client) -> None:
        """Has a JVM compile its consumer, unless it has done so. The replay server has no POP."""
        self._check_chosen(client)
        if not client.is_jvm or client.is_popping:
            return
        if client in self._warmed:
            if not (jvm := self._warmed[client]):
                raise HarnessError("it failed to warm up")
            if jvm.process.poll() is None:
                return
        self._warmed[client] = None
        self._first._replay(client, _WARM_UP_MESSAGES, 128)
        self._warmed[client] = self._jvms[client.program, client.jvm_options]

    def replay(self, client: Client, messages: int, size: int) -> Run:
        """Drains a backlog that only the replay server has, made of one real reply."""
        self.warm(client)
        return self._replay(client, messages, size)

    def _replay(self, client: Client, messages: int, size: int) -> Run:
        sample = self._topics.backlog(512 * self._topics.shrink, size)
        backlog = replace(sample, depth=max(1, messages // self._topics.shrink // sample.queues))
        topic, port = sample.topics[0], free_port()
        records = self.children.directory / "records"
        reply = self._cluster.admin.try_pull(topic, Queue(BROKER, 0), 0).checked()
        records.write_bytes(reply.body)
        with ExitStack() as stack:
            arguments = port, self._cluster.node(BROKER).port, topic, backlog.depth, records
            server = self.children.start(compile_c("replay", "replay"), *arguments)
            stack.callback(server.kill)
            server.wait_until(server.json_lines, "its start")
            name_server = stack.enter_context(detour(self._cluster, BROKER, f"127.0.0.1:{port}"))
            return self._drain(client, backlog, name_servers=name_server.address)
