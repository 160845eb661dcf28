"""The tests' drivers and Java peers, which log each event for a part to read."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness.children import Child, Children
from harness.cluster import Cluster
from harness.command_line import CommandLine
from harness.member import Member, start_member
from harness.peers import JavaPeer, JavaPeers
from harness.sender import start_sender

from .topics import unique

# The JVM's own compilers and collector, and a heap that holds what its thresholds let in.
_JVM_OPTIONS = ("-Xmx4g",)


class Drivers(ExitStack):
    """Starts processes from any thread, and kills them when its `with` block ends."""

    def __init__(self, cluster: Cluster, directory: Path, built: Path) -> None:
        super().__init__()
        self._cluster, self._directory, self._built = cluster, directory, built

    def ours(self, topics: str, group: str, **options: Any) -> Member:
        options["program"] = self._built / "examples" / "member"
        return start_member(self._children(group), self._cluster, topics, group, **options)

    def java(self, topics: str, group: str, **options: Any) -> JavaPeer:
        peers = JavaPeers(self._cluster, self._children(group), jvm_options=_JVM_OPTIONS)
        return peers.consumer(topics, group, **options)

    def light_java(self, topics: str, group: str, **options: Any) -> JavaPeer:
        """It starts quickly, and its compiler takes little from the members beside it."""
        return JavaPeers(self._cluster, self._children(group)).consumer(topics, group, **options)

    def our_producer(self, topic: str, mode: str, **options: Any) -> JavaPeer:
        options["command"] = [self._built / "examples" / "sender"]
        return start_sender(self._children(topic), self._cluster, topic, mode, **options)

    def java_producer(self, topic: str, **options: Any) -> JavaPeer:
        return JavaPeers(self._cluster, self._children(topic)).producer(topic, **options)

    def command_line(self) -> CommandLine:
        """Only the debug profile builds it."""
        program = self._built / "ullage"
        return CommandLine(program, self._children("ullage"), self._cluster.name_servers)

    def _children(self, name: str) -> Children:
        return self.enter_context(Children(self._directory / unique(name)))


def total(member: Member, name: str, start_us: float = 0, end_us: float = float("inf")) -> int:
    """Adds up one figure of a quiet consumer's tallies."""
    return sum(t[name] for t in member.events("tally") if start_us <= t["start_us"] < end_us)


def peak_mib(child: Child) -> float:
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    if "VmHWM:" not in status:
        raise ChildProcessError(f"{child.name} has exited")
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
