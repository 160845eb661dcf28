"""Stores many messages quickly, in batches, with no code of the library."""

import struct
import time
from collections.abc import Iterable, Iterator, Mapping

from .admin import JUDGE_GROUP, Admin, Queue, Request
from .waiting import wait_until

# Brokers refuse a batch that takes more than 4 MiB once each record has its head and topic.
_BATCH_BYTES = 2 << 20
_RECORD_OVERHEAD = 250


def fill(
    admin: Admin,
    topic: str,
    queue: Queue,
    bodies: bytes | Iterator[bytes],
    properties: Iterable[Mapping[str, str]],
    sys_flag: int = 0,
) -> None:
    """Stores a body for each item of `properties`, and waits until all can be read."""
    batch: list[bytes] = []
    end = 0
    for pairs in properties:
        body = bodies if isinstance(bodies, bytes) else next(bodies)
        if len(body) >= _BATCH_BYTES:
            end = admin.send(topic, queue, body, pairs, sys_flag) + 1
            continue
        text = "".join(f"{name}\x01{value}\x02" for name, value in pairs.items()).encode()
        head = struct.pack(">i12xi", 22 + len(body) + len(text), len(body))
        batch.append(head + body + struct.pack(">h", len(text)) + text)
        if len(batch) * (len(batch[-1]) + _RECORD_OVERHEAD) >= _BATCH_BYTES:
            end, batch = _send(admin, topic, queue, batch, sys_flag), []
    if batch:
        end = _send(admin, topic, queue, batch, sys_flag)

    def is_indexed() -> bool:
        reply = admin.call(queue.broker, Request.MAX_OFFSET, {"topic": topic, "queueId": queue.id})
        return int(reply.checked().fields["offset"]) >= end

    wait_until(is_indexed, f"the backlog of {topic} to be readable")


def _send(admin: Admin, topic: str, queue: Queue, batch: list[bytes], sys_flag: int) -> int:
    """Returns the offset after the batch."""
    fields = {"a": JUDGE_GROUP, "b": topic, "c": "TBW102", "d": 4, "e": queue.id, "f": sys_flag}
    fields |= {"g": int(time.time() * 1000), "h": 0, "i": "WAIT\x01true\x02", "m": "true"}
    reply = admin.call(queue.broker, Request.SEND_BATCH, fields, b"".join(batch)).checked()
    return int(reply.fields["queueOffset"]) + len(batch)
