"""`for` and `async for` over a consumer.

A message counts as finished when the loop comes back for the next. Finished messages are
acknowledged together at the end of their batch, and the others are released.
"""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Generator
from ctypes import byref, c_int
from time import monotonic

from ._errors import ClosedError
from ._member import EARLY_RETURN_PAUSE_SECONDS, Member
from ._message import Message, Table
from ._native import call, lib
from ._waiting import Deadline

_BATCH_SECONDS = 0.01
_BATCH_MAX_SECONDS = 0.1


class Pace:
    """Sizes batches by the loop's speed, so that a slow loop holds nothing up in a hand-over."""

    def __init__(self, size_max: int) -> None:
        self.size = 1
        self._size_max = size_max

    def hand_out(self, table: Table, messages: list[Message]) -> Generator[Message, None, None]:
        began = monotonic()
        table.expires = min(table.expires, began + _BATCH_MAX_SECONDS)
        for message in messages:
            yield message
            table.finished += 1
            if monotonic() > table.expires:
                break
        took = monotonic() - began
        if took > 2 * _BATCH_SECONDS:
            self.size = max(1, int(table.finished * _BATCH_SECONDS / took))
        elif took < _BATCH_SECONDS / 2 and table.finished >= self.size:
            self.size = min(2 * self.size, self._size_max)


def iterate(
    owner: object, member: Member, idle_ms: int, read_ahead: int
) -> Generator[Message, None, None]:
    """`owner` is the consumer, which must not be collected under its loop."""
    pace = Pace(read_ahead)
    while True:
        table = member.open_table()
        try:
            try:
                messages = member.take(table, idle_ms, pace.size)
            except ClosedError:
                return
            if not messages:
                return
            yield from pace.hand_out(table, messages)
        finally:
            member.finish(table)


async def iterate_async(
    owner: object, member: Member, idle_ms: int, read_ahead: int
) -> AsyncGenerator[Message, None]:
    import asyncio  # It takes longer to import than this whole package.

    pace, deadline, was_woken = Pace(read_ahead), Deadline(idle_ms), False
    while True:
        table = member.open_table(asyncio.current_task())
        try:
            try:
                messages = member.take(table, 0, pace.size)
            except ClosedError:
                return
            for message in pace.hand_out(table, messages):
                yield message
        finally:
            member.finish(table)
        if messages:
            deadline, was_woken = Deadline(idle_ms), False
            await asyncio.sleep(0)
        elif not deadline.seconds_left():
            return
        else:
            # The descriptor also stays readable while events wait for their own thread.
            if was_woken:
                await asyncio.sleep(EARLY_RETURN_PAUSE_SECONDS)
            await _readable(member, deadline.seconds_left())
            was_woken = True


def readiness_descriptor(member: Member) -> int:
    descriptor = c_int()
    call(lib.consumer_readiness_descriptor, member.handle, byref(descriptor))
    return descriptor.value


async def _readable(member: Member, timeout: float) -> None:
    import asyncio

    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    # An event loop keeps one reader for each descriptor, and several tasks may be waiting.
    descriptor = os.dup(readiness_descriptor(member))
    timer = loop.call_later(timeout, ready.set)
    try:
        loop.add_reader(descriptor, ready.set)
        await ready.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
        os.close(descriptor)
