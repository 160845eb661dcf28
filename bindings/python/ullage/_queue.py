"""Queues, and places in them."""

from __future__ import annotations

from ctypes import c_void_p
from datetime import datetime
from typing import Literal, NamedTuple, Union

from ._constants import Seek
from ._errors import invalid
from ._native import decode, fetch, lib
from ._values import integer, text, unix_ms

Position = Union[Literal["first", "last"], int, datetime]


class Queue(NamedTuple):
    """One queue of a topic. Each broker numbers its own from 0."""

    topic: str
    broker: str
    id: int


def read_queues(queues: c_void_p | int | None) -> list[Queue]:
    return [
        Queue(
            decode(lib.queues_topic(queues, index)),
            decode(lib.queues_broker(queues, index)),
            lib.queues_id(queues, index),
        )
        for index in range(lib.queues_count(queues))
    ]


def fetch_queues(function: object, *arguments: object) -> list[Queue]:
    return fetch(read_queues, function, lib.queues_free, *arguments)


def scope_arguments(scope: Queue | str | None) -> tuple[bytes | None, bytes | None, int]:
    """A queue, a topic or everything, as the C ABI takes it."""
    if scope is None:
        return None, None, 0
    if isinstance(scope, Queue):
        return text(scope.topic, "topic"), text(scope.broker, "broker"), integer(scope.id, "id")
    return text(scope, "topic"), None, 0


def queue_arguments(queue: Queue) -> tuple[bytes | None, bytes | None, int]:
    if not isinstance(queue, Queue):
        raise TypeError(f"the queue must be a Queue, not {type(queue).__name__}")
    return scope_arguments(queue)


def position_arguments(position: Position) -> tuple[int, int]:
    if isinstance(position, datetime):
        return Seek.TIME, unix_ms(position, "the position")
    if not isinstance(position, str):
        return Seek.OFFSET, integer(position, "the offset", high=2**63 - 1)
    if (name := position.strip().upper()) in ("FIRST", "LAST"):
        return Seek[name], 0
    raise invalid(f'the position is {position!r}; use "first", "last", an offset or a datetime')
