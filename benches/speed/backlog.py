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
        body = random.Random(1).randbytes(self.size)
        for topic in self.topics:
            for queue in admin.create_topic(topic, self.queues, brokers=[BROKER]):
                ids = ({"UNIQ_KEY": f"{queue.id:016X}{at:016X}"} for at in range(self.depth))
                fill(admin, topic, queue, body, ids)
