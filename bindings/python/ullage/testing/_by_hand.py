"""Messages that a test makes, to call a handler with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ctypes import byref, c_void_p, sizeof
from datetime import datetime
from typing import Any, cast

from .._abi import MessageFields
from .._constants import Outcome
from .._message import Message, Table, outcome_of_block
from .._native import fetch, lib
from .._outgoing import Body, compose
from .._queue import Queue
from .._values import Duration, integer, milliseconds, text, unix_ms

_SENDERS_FIELDS = (
    "topic",
    "body_size",
    "tags",
    "keys",
    "sharding_key",
    "property_count",
    "flag",
    "broker",
    "queue_id",
)


class HandMadeMessage(Message):
    """A `Message` of no consumer. Settling it only notes the first outcome."""

    __slots__ = ("outcome", "retry_delay")

    def __init__(self, batch: c_void_p) -> None:
        table = Table(cast(Any, None))
        table.tokens, [body] = table.unpack(batch)
        super().__init__(table, 0, body)
        self.outcome: Outcome | None = None
        """What its methods or a `with` block gave it. What a handler returns is not seen here."""
        self.retry_delay: Duration = 0

    def __enter__(self) -> Message:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._settle(outcome_of_block(kind))

    def ack(self) -> bool:
        return self._settle(Outcome.ACK)

    def _settle(self, outcome: Outcome, delay: Duration = 0) -> bool:
        milliseconds(delay or 0, "delay")
        if self.outcome is not None:
            return False
        self.outcome, self.retry_delay = outcome, delay
        return True


def make_message(
    topic: str,
    body: Body = b"",
    *,
    tags: str | None = None,
    keys: str | Iterable[str] | None = None,
    properties: Mapping[str, str] | None = None,
    sharding_key: str | None = None,
    flag: int = 0,
    id: str | None = None,
    queue: Queue | None = None,
    offset: int = 0,
    attempt: int = 1,
    born: datetime | None = None,
) -> HandMadeMessage:
    """By default it has a new id, was sent just now, and lies in the queue 0 of broker-a."""
    sent = compose(
        topic,
        body,
        {
            "tags": tags,
            "keys": keys,
            "properties": properties,
            "sharding_key": sharding_key,
            "flag": flag,
            "queue": queue,
        },
    )
    fields = MessageFields(
        struct_size=sizeof(MessageFields),
        body=body.encode() if isinstance(body, str) else bytes(body),
        properties=sent.properties,
        id=None if id is None else text(id, "id"),
        offset=integer(offset, "offset", high=2**63 - 1),
        attempt=integer(attempt, "attempt", low=1),
        born_ms=0 if born is None else unix_ms(born, "born"),
        **{name: getattr(sent, name) for name in _SENDERS_FIELDS},
    )
    return fetch(HandMadeMessage, lib.batch_new, lib.batch_free, byref(fields), 1)
