"""`for` and `async for` over a consumer.

A loop settles nothing. It hands out messages, and gives back those that it has only read ahead.
"""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Generator, Iterator
from ctypes import byref, c_int
from time import monotonic

from ._errors import ClosedError
from ._ledger import Ledger
from ._member import EARLY_RETURN_PAUSE_SECONDS, Member
from ._message import Message, Table
from ._native import call, lib
from ._waiting import Deadline
from ._watching import readable

_BATCH_SECONDS = 0.01
_BATCH_MAX_SECONDS = 0.1
# After so long without a message, a loop looks for unsettled ones that may be in its way.
_PATIENCE_MS = 3000


class Pace:
    """Sizes batches by the loop's speed, so that a slow loop holds nothing up in a hand-over."""

    def __init__(self, member: Member, size_max: int) -> None:
        self.size = 1
        self._member = member
        self._size_max = size_max

    def steps(self, table: Table, messages: list[Message]) -> Iterator[None]:
        """Takes a step whenever the loop is to pop a message off the list and yield it.

        No variable of ours may hold that message, or nobody would notice when it is dropped.
        """
        ledger, is_ordered = self._member.ledger, self._member.is_ordered
        began = monotonic()
        table.expires = min(table.expires, began + _BATCH_MAX_SECONDS)
        ledger.watch(table.tokens, messages)
        messages.reverse()
        for token in table.tokens:
            if ledger.has_dropped:
                ledger.raise_if_dropped()
            ledger.latest = token
            table.reached += 1
            yield
            if is_ordered and token in ledger.unsettled:
                # The next of its queue must wait for it, and the library sees to that.
                self.size = 1
                return
            if monotonic() > table.expires:
                break
        took = monotonic() - began
        if took > 2 * _BATCH_SECONDS:
            self.size = max(1, int(table.reached * _BATCH_SECONDS / took))
        elif took < _BATCH_SECONDS / 2 and table.reached >= self.size:
            self.size = min(2 * self.size, self._size_max)


class Idleness:
    """How long a loop has been without a message."""

    def __init__(self, ledger: Ledger, idle_ms: int) -> None:
        self._ledger = ledger
        self._idle_ms = idle_ms
        self.restart()

    def restart(self) -> None:
        self._limit, self._patience = Deadline(self._idle_ms), Deadline(_PATIENCE_MS)

    def wait_seconds(self) -> float:
        return min(self._limit.seconds_left(), self._patience.seconds_left())

    def ends_the_loop(self) -> bool:
        """For after a wait that brought nothing."""
        self._ledger.raise_if_dropped()
        if not self._limit.seconds_left():
            return True
        if not self._patience.seconds_left():
            self._patience = Deadline(_PATIENCE_MS)
            self._ledger.warn_if_forgetful()
        return False


def _take(member: Member, table: Table, wait_seconds: float, size: int) -> list[Message] | None:
    """None once the consumer is closed."""
    member.ledger.raise_if_dropped()
    table.epoch = member.ledger.epoch
    try:
        return member.take(table, math.ceil(wait_seconds * 1000), size)
    except ClosedError:
        pass
    member.ledger.raise_if_dropped()
    return None


def iterate(
    owner: object, member: Member, idle_ms: int, read_ahead: int
) -> Generator[Message, None, None]:
    """`owner` is the consumer, which must not be collected under its loop."""
    member.ledger.start()
    pace, idleness = Pace(member, read_ahead), Idleness(member.ledger, idle_ms)
    while True:
        table = member.open_table()
        try:
            messages = _take(member, table, idleness.wait_seconds(), pace.size)
            if messages:
                for _ in pace.steps(table, messages):
                    yield messages.pop()
                idleness.restart()
            elif messages is None or idleness.ends_the_loop():
                return
        finally:
            member.close_table(table)


async def iterate_async(
    owner: object, member: Member, idle_ms: int, read_ahead: int
) -> AsyncGenerator[Message, None]:
    import asyncio  # It takes longer to import than this whole package.

    member.ledger.start()
    pace, idleness, was_woken = Pace(member, read_ahead), Idleness(member.ledger, idle_ms), False
    while True:
        table = member.open_table(asyncio.current_task())
        try:
            messages = _take(member, table, 0, pace.size)
            if messages is None:
                return
            if messages:
                for _ in pace.steps(table, messages):
                    yield messages.pop()
        finally:
            member.close_table(table)
        if table.reached:
            idleness.restart()
            was_woken = False
            await asyncio.sleep(0)
        elif idleness.ends_the_loop():
            return
        else:
            # The descriptor also stays readable while events wait for their own thread.
            if was_woken:
                await asyncio.sleep(EARLY_RETURN_PAUSE_SECONDS)
            await readable(readiness_descriptor(member), idleness.wait_seconds())
            was_woken = True


def readiness_descriptor(member: Member) -> int:
    descriptor = c_int()
    call(lib.consumer_readiness_descriptor, member.handle, byref(descriptor))
    return descriptor.value
