"""The official Java producer and push consumer, of the cluster's own version."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .admin import Queue
from .cache import cached, class_path
from .children import Child, Children
from .cluster import Cluster
from .launch import LIGHT_JVM, tls_client_properties
from .processes import HarnessError, run_tool

_SOURCES = Path(__file__).parent.parent / "java"
_QUICK_START = (*LIGHT_JVM, "-Xmx512m")


def peer_class_path(version: str) -> str:
    """RocketMQ's jars and everything in tests/java, compiled when a source has changed."""
    sources, jars = sorted(_SOURCES.glob("*.java")), class_path(version)
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()

    def build(into: Path) -> None:
        # `path` would report the manifests of RocketMQ's dependencies, not our code.
        checks = ["-Xlint:all,-path", "-Werror", "-proc:none", "-encoding", "UTF-8"]
        run_tool("javac", "-J-XX:TieredStopAtLevel=1", *checks, "-cp", jars, "-d", into, *sources)

    return f"{cached(f'peers-{version}-{digest[:16]}', build)}:{jars}"


class JavaPeer(Child):
    """A running peer. docs/testing.md lists the lines that it logs."""

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [line for line in self.json_lines() if line["event"] == kind]

    def owned(self) -> list[Queue]:
        """The queues of the topic that a consumer holds now."""
        changes = self.events("owned")
        return [Queue(*queue) for queue in changes[-1]["queues"]] if changes else []

    def finish(self, timeout: float = 300) -> list[dict[str, Any]]:
        """Waits for a producer to end, and returns its sends, failed ones included."""
        if status := self.wait(timeout):
            raise HarnessError(f"{self.name} exited with {status}: {self.stderr}")
        return self.events("send")


class JavaPeers:
    """Starts peers. Each call returns once the client has started.

    The default JVM options trade peak speed for a quick start: a benchmark passes its own.
    """

    def __init__(
        self,
        cluster: Cluster,
        children: Children,
        *,
        jvm_options: Sequence[str] = _QUICK_START,
        lifetime_s: int = 600,
        name_servers: str | None = None,
        java: Sequence[str] = ("java",),
    ) -> None:
        self._cluster = cluster
        self._children = children
        self._user = cluster.state.users.get("admin")
        self._jvm_options = jvm_options
        self._lifetime_s = lifetime_s
        self._java = java
        self._name_servers = name_servers or cluster.name_servers

    def producer(
        self,
        topic: str,
        count: int = 2**31 - 1,
        *,
        seed: int = 1,
        size: int | None = None,
        compressible: bool = False,
        compress: bool = True,
        rate: int = 0,
        sharding_keys: int = 0,
        threads: int = 4,
        batch_size: int = 32,
        fault_avoidance: bool = False,
        timeout_ms: int | None = None,
    ) -> JavaPeer:
        """Sends `count` messages, or until stopped, with synchronous sends on `threads` threads.

        Each message has its own `keys`, and its number in the property `index`. Without `size`,
        bodies have 1 to 199 bytes, but one in 100 has 4 to 32 KiB and one in 10,000 up to 1 MiB.
        Bodies are random, or all zero if `compressible`. With `compress`, those from 4 KiB up use
        zlib, LZ4 and zstd in turn.

        `rate` is in messages a second. With `sharding_keys`, that many keys take turns in the
        property `__SHARDINGKEY`, go through the hash selector, and count up in `sequence`.
        Either turns batches off. The timeout is Java's 3 s with a `rate`, and otherwise 30 s.
        """
        options = {
            "topic": topic,
            "count": count,
            "seed": seed,
            "size": size,
            "compressible": compressible,
            "compress": compress,
            "rate": rate,
            "sharding_keys": sharding_keys,
            "threads": threads,
            "batch_size": batch_size,
            "fault_avoidance": fault_avoidance,
            "timeout_ms": timeout_ms or (3000 if rate else 30_000),
        }
        return self._start("Producer", options)

    def consumer(
        self,
        topic: str,
        group: str,
        *,
        start_from: str = "first",
        filter: str = "*",
        orderly: bool = False,
        broadcast: bool = False,
        threads: int = 20,
        batch_size: int = 1,
        work_ms: int = 0,
        slow_ms: int = 0,
        slow_percent: int = 0,
        blocked: bool = False,
        allocation: str = "averagely",
        shutdown_wait_ms: int = 0,
        instance_name: str | None = None,
        ownership_check_ms: int = 10,
        pop: bool = False,
        invisible_ms: int = 60_000,
    ) -> JavaPeer:
        """Consumes until stopped.

        A call of the handler takes `work_ms`, or `slow_ms` in `slow_percent` of the calls; a
        `blocked` one never returns. `allocation` is `averagely`, `circle` or `consistent_hash`.
        The client id is `127.0.0.1@<instance_name>`, which decides the member's place in the group.
        With `pop`, which needs RocketMQ 5, it owns no queue, and hides messages for `invisible_ms`.
        """
        for name in topic.split(",") if pop else []:
            self._cluster.admin.assign_by_pop(group, name)
        options = {
            "topic": topic,
            "group": group,
            "start_from": start_from,
            "filter": filter,
            "orderly": orderly,
            "broadcast": broadcast,
            "threads": threads,
            "batch_size": batch_size,
            "work_ms": work_ms,
            "slow_ms": slow_ms,
            "slow_percent": slow_percent,
            "blocked": blocked,
            "allocation": allocation,
            "shutdown_wait_ms": shutdown_wait_ms,
            "instance_name": instance_name,
            "ownership_check_ms": ownership_check_ms,
            "pop": pop,
            "invisible_ms": invisible_ms,
        }
        return self._start("Consumer", options)

    def transactor(self, topic: str, group: str, keys: Sequence[str], answers: bool) -> JavaPeer:
        """Leaves a transaction open for each of `keys`, and logs each `check`.

        If it `answers`, it commits the messages whose keys begin with "commit", and no others.
        """
        options = {"topic": topic, "group": group, "keys": ",".join(keys), "answers": answers}
        return self._start("Transactor", options)

    def requester(self, topic: str, count: int) -> JavaPeer:
        """Makes requests whose bodies are their numbers, and logs each `reply`."""
        return self._start("Requests", {"topic": topic, "count": count})

    def responder(self, topic: str, group: str) -> JavaPeer:
        """Answers each request with its own body."""
        return self._start("Requests", {"topic": topic, "group": group})

    def _start(self, main: str, options: Mapping[str, object]) -> JavaPeer:
        files = self._children.new_files(f"java-{main.lower()}")
        arguments: dict[str, object] = {
            "name_servers": self._name_servers,
            "instance_name": f"java-{uuid.uuid4().hex[:8]}",
            "lifetime_s": self._lifetime_s,
            **(vars(self._user) if self._user else {}),
            **{name: value for name, value in options.items() if value is not None},
        }
        # The home takes the client's own logs and its broadcast offsets.
        properties = {"user.home": self._children.directory, "rocketmq.client.logLevel": "WARN"}
        properties |= {"rocketmq.log.level": "WARN", **tls_client_properties(self._cluster.state)}
        command = [
            *[*self._java, *self._jvm_options, "-XX:+DisplayVMOutputToStderr"],
            *(f"-D{name}={value}" for name, value in properties.items()),
            *["-cp", peer_class_path(self._cluster.version), main],
            *(f"{name}={value}" for name, value in arguments.items()),
        ]
        peer = JavaPeer(command, files, {"LC_ALL": "C.UTF-8"})
        self._children.adopt(peer)
        peer.wait_until(lambda: peer.events("started"), "its start")
        return peer
