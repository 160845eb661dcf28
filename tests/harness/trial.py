"""One group on one topic, under default options: what was sent, and what became of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from .admin import Admin, Queue
from .backlog import fill
from .children import Children
from .cluster import Cluster
from .command_line import CommandLine
from .groups import Group, Line
from .member import Member, start_member
from .waiting import wait_until

# `None` leaves the library's default. A busy machine must not look like a lost reply.
_OPTIONS = {"from": None, "request_timeout_ms": "30s"}


class Trial:
    """A message is known by its `KEYS`, which no other has."""

    def __init__(
        self, cluster: Cluster, children: Children, ullage: Path, topic: str, group: str
    ) -> None:
        self.command = CommandLine(ullage, children, cluster.name_servers)
        self.cluster, self.children, self.topic, self.group = cluster, children, topic, group
        self.members = Group([], self.start)
        self._sendings = count(1)

    @property
    def admin(self) -> Admin:
        return self.cluster.admin

    @property
    def queues(self) -> list[Queue]:
        return self.members.queues

    def create_topic(self, queues: int, brokers: Sequence[str] | None = None) -> list[Queue]:
        """Creates or grows the topic, and returns the queues that are new."""
        before = self.queues
        self.members.queues = self.admin.create_topic(self.topic, queues, brokers=brokers)
        self.admin.tell_slaves(self.topic)
        return [queue for queue in self.queues if queue not in before]

    def send(self, total: int, queues: Sequence[Queue] = (), **properties: str) -> list[str]:
        """Spreads like messages over the queues, by default all, and returns their keys."""
        return self.send_each([properties] * total, queues)

    def send_each(
        self, properties: Sequence[Mapping[str, str]], queues: Sequence[Queue] = (), topic: str = ""
    ) -> list[str]:
        queues, sending = queues or self.queues, next(self._sendings)
        messages = [{"KEYS": f"{sending}-{n}", **own} for n, own in enumerate(properties)]
        for index, queue in enumerate(queues):
            fill(self.admin, topic or self.topic, queue, b"body", messages[index :: len(queues)])
        return [message["KEYS"] for message in messages]

    def start(self, topics: str = "", **options: Any) -> Member:
        options = _OPTIONS | options
        member = start_member(
            self.children, self.cluster, topics or self.topic, self.group, **options
        )
        self.members.join(member)
        return member

    def begin(self, topics: str = "", **options: Any) -> Member:
        """Starts the only member, and waits until it has stored where each queue starts."""
        member = self.start(topics, **options)
        member.wait_until(
            lambda: self.committed_queues(member) == self.queues, "each queue's first commit"
        )
        return member

    def read(self, total: int, **options: Any) -> list[str]:
        """Leaves a stopped group that has read so many messages."""
        member = self.begin(**options)
        keys = self.send(total)
        self.expect(keys)
        self.close(member)
        return keys

    def close(self, member: Member) -> None:
        self.members.close(member)

    def committed_queues(self, member: Member, topic: str = "") -> list[Queue]:
        return sorted(
            Queue(state["broker"], state["queue"])
            for state in member.stats()["queues"]
            if state["topic"] == (topic or self.topic) and state["committed_offset"] is not None
        )

    def is_committed_to_the_end(self) -> bool:
        admin = self.admin
        return admin.group_offsets(self.group, self.topic) == admin.max_offsets(self.topic)

    def calls(self, key: str = "") -> list[Line]:
        """The handlers' calls by their start: all, or those for one message."""
        return [call for call in self.members.messages() if key in ("", call["keys"])]

    def expect(
        self,
        keys: Iterable[str],
        member: Member | None = None,
        since_us: int = 0,
        timeout: float = 60,
    ) -> None:
        """Waits until each is acknowledged, by `member` if it is given, or says how many are not."""
        wanted = set(keys)

        def lost() -> set[str]:
            calls = member.events("message") if member else self.calls()
            return wanted - acknowledged(call for call in calls if call["end_us"] >= since_us)

        with suppress(TimeoutError):
            wait_until(lambda: not lost(), "every message", timeout)
        if missing := lost():
            raise AssertionError(f"{len(missing)} of {len(wanted)} never came: {self.troubles()}")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        try:
            wait_until(condition, what)
        except TimeoutError as error:
            raise AssertionError(f"{error}: {self.troubles()}") from None

    def troubles(self) -> list[str]:
        """Each member's latest error of each code."""
        latest = {
            (member.name, error["code"]): error["text"]
            for member in self.members.everyone
            for error in member.events("error")
        }
        return [f"{name} {code}: {text}" for (name, code), text in latest.items()]


def acknowledged(calls: Iterable[Line]) -> set[str]:
    """A Java member logs no outcome, since it never fails."""
    return {call["keys"] for call in calls if call.get("outcome", "Ack") == "Ack"}


def attempts(calls: Iterable[Line]) -> list[int]:
    return [call["reconsume_times"] + 1 for call in calls]
