"""New topics and groups, and the backlogs that several parts read."""

import json
import random
import uuid
import zlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, repeat

from harness.admin import Queue
from harness.backlog import fill
from harness.cluster import Cluster

# The master of every topic that is on only one.
BROKER = "broker-a"
MILLION_QUEUES = 16
# What a stock Java producer gives a body of 4 KiB or more.
_ZLIB_FLAGS, _ZLIB_LEVEL = 0x301, 5


def unique(kind: str) -> str:
    return f"{kind}-{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class Backlog:
    """Topics on one master, filled with messages like those that a stock producer sends."""

    topics: tuple[str, ...]
    queues: int  # of each topic
    depth: int  # of each queue
    size: int
    passing: tuple[int, ...] | None = None  # the offsets that a filter lets through, of one queue

    @property
    def messages(self) -> int:
        if self.passing is not None:
            return len(self.passing)
        return len(self.topics) * self.queues * self.depth

    @property
    def checksum(self) -> int:
        """The sum of (queue + 1) * (offset + 1) over all messages."""
        if self.passing is not None:
            return sum(self.passing) + len(self.passing)
        return self.messages * (self.queues + 1) * (self.depth + 1) // 4


class Topics:
    def __init__(self, cluster: Cluster, shrink: int) -> None:
        self._cluster, self.shrink = cluster, shrink
        self._backlogs: dict[tuple[object, ...], Backlog] = {}

    def on_both(self, kind: str, queues: int) -> tuple[str, list[Queue]]:
        """A new topic with half of its queues on each master."""
        topic = unique(kind)
        return topic, self._cluster.admin.create_topic(topic, queues // 2)

    def on_one(self, kind: str, queues: int, broker: str = BROKER) -> tuple[str, list[Queue]]:
        topic = unique(kind)
        return topic, self._cluster.admin.create_topic(topic, queues, brokers=[broker])

    def group(self, topics: Sequence[str], queues: int) -> str:
        """A new group with its offsets at 0, since PyPI's client cannot be told to start there."""
        admin, group = self._cluster.admin, unique("speed")
        admin.try_pull(topics[0], Queue(BROKER, 0), 0, group)
        for topic in topics:
            for id in range(queues):
                admin.set_group_offset(group, topic, Queue(BROKER, id), 0)
            if self._cluster.state.users:
                self._cluster.grant(topic, group)
        return group

    def prepare_retries(self, group: str) -> None:
        """A member that finds no retry topic at its start may take 30 s to look again."""
        self._cluster.admin.create_topic(f"%RETRY%{group}", 1, brokers=[BROKER])

    def pop_group(self, topics: Sequence[str]) -> str:
        """A new group whose Java members are told to use POP."""
        admin, group = self._cluster.admin, unique("speed")
        for topic in topics:
            admin.assign_by_pop(group, topic)
        return group

    @cached_property
    def million(self) -> str:
        """A topic on both masters, with a million small messages."""
        topic, queues = self.on_both("million", MILLION_QUEUES)
        for queue in queues:
            fill(
                self._cluster.admin, topic, queue, bytes(100), repeat({}, 1_000_000 // len(queues))
            )
        return topic

    def backlog(
        self, messages: int, size: int, queues: int = 16, topics: int = 1, broker: str = BROKER
    ) -> Backlog:
        """Stored once, and read by many groups."""
        depth = max(1, messages // self.shrink // queues // topics)
        if (key := (depth, size, queues, topics, broker)) not in self._backlogs:
            names = tuple(self._store(queues, depth, size, broker) for _ in range(topics))
            self._backlogs[key] = Backlog(names, queues, depth, size)
        return self._backlogs[key]

    def tagged(
        self, depth: int, size: int, shares: Mapping[str, int], passing: Container[str]
    ) -> Backlog:
        """One queue with tags at random, as a filter sees it that lets those `passing` through."""
        depth = max(1, depth // self.shrink)
        tags = random.Random(1).choices(list(shares), list(shares.values()), k=depth)
        if (key := (depth, size, *shares.items())) not in self._backlogs:
            topic = self._store(1, depth, size, BROKER, tags)
            self._backlogs[key] = Backlog((topic,), 1, depth, size)
        offsets = tuple(offset for offset, tag in enumerate(tags) if tag in passing)
        return replace(self._backlogs[key], passing=offsets)

    def compressed(self, messages: int, size: int, queues: int = 16) -> Backlog:
        """Bodies of JSON, which have `size` bytes once they are inflated."""
        depth, chance = max(1, messages // self.shrink // queues), random.Random(1)
        bodies = [zlib.compress(_order(size, chance), _ZLIB_LEVEL) for _ in range(64)]
        topic, created = self.on_one("speed", queues)
        for queue in created:
            properties = (_id(queue, offset) for offset in range(depth))
            fill(self._cluster.admin, topic, queue, cycle(bodies), properties, _ZLIB_FLAGS)
        return Backlog((topic,), queues, depth, size)

    def _store(
        self, queues: int, depth: int, size: int, broker: str, tags: Sequence[str] = ()
    ) -> str:
        # Text, since PyPI's client cuts a body at a zero byte.
        padding = random.Random(1).randbytes(size).hex().encode()[: size - 12]
        topic, created = self.on_one("speed", queues, broker)
        for queue in created:
            bodies = (b"%012d%b" % ((queue.id + 1) * (at + 1), padding) for at in range(depth))
            properties = (
                _id(queue, at) | ({"TAGS": tags[at]} if tags else {}) for at in range(depth)
            )
            fill(self._cluster.admin, topic, queue, bodies, properties)
        return topic


def _id(queue: Queue, offset: int) -> dict[str, str]:
    return {"UNIQ_KEY": f"{queue.id:016X}{offset:016X}"}


def _order(size: int, chance: random.Random) -> bytes:
    lines = [
        {"sku": f"{chance.getrandbits(32):08x}", "count": chance.randint(1, 9), "cents": cents}
        for cents in chance.choices(range(100_000), k=size // 32)
    ]
    return json.dumps(lines).encode()[:size]
