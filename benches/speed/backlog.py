"""Topics on one broker, filled with messages like those that a stock producer sends."""

import random
from dataclasses import dataclass

from harness.admin import Admin
from harness.backlog import fill

BROKER = "broker-a"


@dataclass(frozen=True)
class Backlog:
    topics: tuple[str, ...]
    queues: int  # of each topic
    depth: int  # of each queue
    size: int

    @property
    def messages(self) -> int:
        return len(self.topics) * self.queues * self.depth

    @property
    def checksum(self) -> int:
        """The sum of (queue + 1) * (offset + 1) over all messages."""
        return self.messages * (self.queues + 1) * (self.depth + 1) // 4

    def store(self, admin: Admin) -> None:
        # Text, since PyPI's client cuts a body at a zero byte.
        padding = random.Random(1).randbytes(self.size).hex().encode()[: self.size - 12]
        for topic in self.topics:
            for queue in admin.create_topic(topic, self.queues, brokers=[BROKER]):
                offsets = range(self.depth)
                bodies = (b"%012d%b" % ((queue.id + 1) * (at + 1), padding) for at in offsets)
                ids = ({"UNIQ_KEY": f"{queue.id:016X}{at:016X}"} for at in offsets)
                fill(admin, topic, queue, bodies, ids)
