"""A client's events, and the threads that pass them to `logging` and to the application."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from ctypes import c_size_t
from typing import NamedTuple, Optional

from ._client import log
from ._constants import ErrorCode, EventKind
from ._errors import UllageError, invalid, until_stopped
from ._member import Member
from ._naming import named
from ._native import Owned, call, create, decode, lib, read_error
from ._queue import Queue, read_queues

_POLL_MS = 3_600_000
_LEVELS: dict[int, int] = {
    EventKind.LOST: logging.WARNING,
    EventKind.ERROR: logging.WARNING,
    EventKind.THROTTLED: logging.DEBUG,
    EventKind.ALLOCATE: logging.DEBUG,
}


class Event(NamedTuple):
    """Something that happened to a consumer, a producer or a reader."""

    kind: int
    """An `EventKind`."""
    text: str
    queues: list[Queue]
    error: UllageError | None
    """The failure, for `EventKind.ERROR`. The client goes on, unless its code is `INTERNAL`."""


Listener = Optional[Callable[[Event], object]]
Allocator = Optional[Callable[[list[Queue], list[str], int], Iterable[Queue]]]


def serve_events(member: Member, on_event: Listener, allocate: Allocator) -> None:
    member.threads.add(threading.current_thread())
    try:
        with until_stopped():
            while True:
                if event := create(
                    lib.consumer_poll_event, lib.event_free, member.handle, _POLL_MS
                ):
                    _serve(member, event, on_event, allocate)
    finally:
        member.ledger.end()
        member.has_ended.set()
        member.threads.discard(threading.current_thread())


def serve_notices(poll: object, client: Owned, on_event: Listener) -> None:
    """For a producer or a reader, whose events need no answer."""
    with until_stopped():
        while True:
            if native := create(poll, lib.event_free, client, _POLL_MS):
                event = _read(native)
                try:
                    log.log(_level(event), "%s", event.text)
                    if on_event:
                        on_event(event)
                except BaseException:
                    log.exception("a callback failed at the event: %s", event.text)


def _read(native: Owned) -> Event:
    error = lib.event_error(native)
    return Event(
        named(EventKind, lib.event_kind(native)),
        decode(lib.event_text(native)),
        read_queues(lib.event_queues(native)),
        read_error(error) if error else None,
    )


def _serve(member: Member, native: Owned, on_event: Listener, allocate: Allocator) -> None:
    event = _read(native)
    if event.kind == EventKind.LOST:
        member.recall()
    elif event.kind in (EventKind.REVOKED, EventKind.ERROR):
        member.ledger.doubt()  # A drain or a message may have timed out.
    try:
        log.log(_level(event), "%s", event.text)
        if event.kind == EventKind.ALLOCATE:
            _choose(native, event.queues, allocate)
        elif on_event:
            on_event(event)
    except BaseException:
        log.exception("a callback failed at the event: %s", event.text)
        if event.kind in (EventKind.ALLOCATE, EventKind.ASSIGNED):
            return  # With no share or start there is no answer, and the library asks again.
    if lib.event_needs_answer(native):
        # If a fault refuses the answer, the event that reports the fault is yet to be served.
        with until_stopped():
            call(lib.consumer_answer, member.handle, native)


def _level(event: Event) -> int:
    if event.error and event.error.code == ErrorCode.INTERNAL:
        return logging.ERROR
    return _LEVELS.get(event.kind, logging.INFO)


def _choose(native: Owned, queues: list[Queue], allocate: Allocator) -> None:
    if allocate is None:
        raise invalid("allocation=custom needs a function: pass `allocate` to the consumer")
    places = {queue: place for place, queue in enumerate(queues)}
    members = [decode(lib.event_member(native, n)) for n in range(lib.event_member_count(native))]
    share = [places[queue] for queue in allocate(queues, members, lib.event_own_position(native))]
    call(lib.event_choose, native, (c_size_t * len(share))(*share), len(share))
