"""The reader."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from ctypes import byref, c_bool, c_int, c_int64
from functools import partial
from typing import Any

from ._awaiting import awaitable
from ._client import CLOSE_SECONDS, Client
from ._errors import ClosedError
from ._events import Listener, serve_notices
from ._member import EARLY_RETURN_PAUSE_SECONDS
from ._native import Owned, call, create, fetch, fetch_text, lib
from ._queue import (
    Position,
    Queue,
    fetch_queues,
    position_arguments,
    queue_arguments,
    scope_arguments,
)
from ._values import (
    Duration,
    FilePath,
    check_callback,
    configure,
    milliseconds,
    option,
    tag_filter,
    text,
)
from ._view import MessageView, views_of_batch
from ._waiting import Deadline, interruptible, start_thread
from ._watching import readable

_ABANDON_MS = 1000
_NO_END = 0, 0


class Reader(Client):
    """Reads queues without a group, as docs/reader.md describes. Its messages need no settling.

    It takes options as `Producer` does. Failures that it keeps retrying go to `logging`, and to
    `on_event(event)`, on one thread.

    `for` and `async for` give its messages until it is at its end, or closed.
    """

    __slots__ = ("_handle", "_unreached")

    def __init__(
        self,
        *,
        config_file: FilePath | None = None,
        environment: bool = False,
        on_event: Listener = None,
        **options: object,
    ) -> None:
        if on_event is not None:
            check_callback(on_event, "on_event")
        self._handle = handle = create(
            lib.reader_new, lib.reader_free, configure(environment, config_file, options)
        )
        # The rest of a loop's batch, which must not be skipped if the loop breaks off.
        self._unreached: deque[MessageView] = deque()
        start_thread("ullage-events", serve_notices, lib.reader_poll_event, handle, on_event)
        super().__init__(partial(_close, handle, _ABANDON_MS))

    def read(
        self,
        scope: Queue | str,
        tags: str | Iterable[str] = "*",
        *,
        from_: Position = "first",
        until: Position | None = None,
    ) -> None:
        """Begins to read a queue or a topic, in place of any earlier reading there.

        A position is "first", "last", an offset or a time. The message at `until` is not read,
        and with no `until` the reader follows what comes. `tags` holds for the whole topic.
        """
        self._read(lib.reader_read, scope, tag_filter(tags), from_, until)

    def read_sql(
        self,
        scope: Queue | str,
        expression: str,
        *,
        from_: Position = "first",
        until: Position | None = None,
    ) -> None:
        """`read` with an SQL92 filter on properties."""
        self._read(lib.reader_read_sql, scope, text(expression, "expression"), from_, until)

    def _read(
        self,
        function: Any,
        scope: Queue | str,
        wanted: bytes,
        start: Position,
        end: Position | None,
    ) -> None:
        stretch = *position_arguments(start), *(_NO_END if end is None else position_arguments(end))
        interruptible(call, function, self._handle, *scope_arguments(scope), wanted, *stretch)
        for message in self._unreached.copy():
            if scope in (message.queue, message.queue.topic):
                with suppress(ValueError):  # Another thread has taken it.
                    self._unreached.remove(message)

    def poll(self, timeout: Duration | None = None) -> list[MessageView]:
        """Takes up to `batch_size` messages, or none if the time is up or it is at its end."""
        deadline = Deadline(milliseconds(timeout, "timeout"))
        while not (messages := self._take(deadline.slice_ms())):
            if self.is_at_end() or not deadline.seconds_left():
                break
            time.sleep(EARLY_RETURN_PAUSE_SECONDS)
        return messages

    async def apoll(self, timeout: Duration | None = None) -> list[MessageView]:
        """`poll` under asyncio. Cancelling it loses no message."""
        import asyncio

        deadline, was_woken = Deadline(milliseconds(timeout, "timeout")), False
        await asyncio.sleep(0)  # A backlog must not keep other tasks from running.
        while not (messages := self._take(0)):
            if self.is_at_end() or not deadline.seconds_left():
                break
            # The descriptor also stays readable while events wait for their own thread.
            if was_woken:
                await asyncio.sleep(EARLY_RETURN_PAUSE_SECONDS)
            await readable(self.fileno(), deadline.seconds_left())
            was_woken = True
        return messages

    def _take(self, wait_ms: int) -> list[MessageView]:
        if messages := list(self._hand_out()):
            return messages
        return fetch(views_of_batch, lib.reader_poll, lib.batch_free, self._handle, wait_ms)

    def _hand_out(self) -> Iterator[MessageView]:
        while True:
            try:
                message = self._unreached.popleft()
            except IndexError:
                return
            yield message

    def __iter__(self) -> Iterator[MessageView]:
        with suppress(ClosedError):
            while messages := self.poll():
                self._unreached += messages
                yield from self._hand_out()

    async def __aiter__(self) -> AsyncIterator[MessageView]:
        with suppress(ClosedError):
            while messages := await self.apoll():
                self._unreached += messages
                for message in self._hand_out():
                    yield message

    def is_at_end(self) -> bool:
        """Whether every reading has an end, and all before it has been taken."""
        answer = c_bool()
        call(lib.reader_is_at_end, self._handle, byref(answer))
        return answer.value and not self._unreached

    def queues(self, topic: str) -> list[Queue]:
        """The topic's queues that can be read, sorted."""
        return interruptible(fetch_queues, lib.reader_queues, self._handle, text(topic, "topic"))

    def offset(self, queue: Queue, at: Position) -> int:
        """The "first" offset, the first from a time on, or for "last" that of the next message."""
        offset = c_int64()
        arguments = *queue_arguments(queue), *position_arguments(at), byref(offset)
        interruptible(call, lib.reader_offset, self._handle, *arguments)
        return offset.value

    def fileno(self) -> int:
        """A descriptor that is readable while `poll` may have something. Do not read or close it."""
        descriptor = c_int()
        call(lib.reader_readiness_descriptor, self._handle, byref(descriptor))
        return descriptor.value

    def set(self, name: str, value: object) -> None:
        """Sets a live option. A value that is refused leaves the old one."""
        call(lib.reader_set, self._handle, *option(name, value))

    def stats(self) -> dict[str, Any]:
        """As a consumer's, which docs/stats.md describes."""
        return dict(json.loads(fetch_text(lib.reader_stats, self._handle)))

    def close(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """Ends all reading and disconnects. It does nothing in a forked child."""
        if not self._is_inherited():
            interruptible(_close, self._handle, milliseconds(timeout, "timeout"))
            self._unreached.clear()

    aread = awaitable(read)
    aread_sql = awaitable(read_sql)
    aqueues = awaitable(queues)
    aoffset = awaitable(offset)


def _close(handle: Owned, timeout_ms: int) -> None:
    call(lib.reader_close, handle, timeout_ms)
