"""The state behind a `Consumer`. Threads and messages hold this, so the consumer can be collected."""

from __future__ import annotations

import threading
import time
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from ctypes import byref, c_size_t, c_void_p
from typing import TYPE_CHECKING

from ._constants import ErrorCode, Outcome
from ._errors import ClosedError, failure, invalid
from ._hooks import AroundHandler, HandlerHook
from ._ledger import Ledger, settle_quietly
from ._message import Message, Table
from ._native import Owned, call, create, fetch_text, lib
from ._values import Duration, milliseconds, option, text
from ._view import ROW_BYTES
from ._waiting import Deadline, wait_for_event

if TYPE_CHECKING:
    import asyncio

# A poll ends early while an event waits for its answer. This keeps it from spinning meanwhile.
EARLY_RETURN_PAUSE_SECONDS = 0.002
WIND_DOWN_MS = 200

# Set in each task of `arun`. The tasks that a handler starts inherit it.
handled_table: ContextVar[Table | None] = ContextVar("handled_table", default=None)


def _is_batch_size(name: str) -> bool:
    return "".join(filter(str.isalpha, name.lower())) in ("batchsize", "consumemessagebatchmaxsize")


class Member:
    def __init__(self, config: Owned, around_handler: AroundHandler | None) -> None:
        self.handle = create(lib.consumer_new, lib.consumer_free, config)
        self.ledger = Ledger(self.handle)
        self.threads: set[threading.Thread] = set()
        """Those that run the application's callbacks."""
        self.event_loop: asyncio.AbstractEventLoop | None = None
        """The one that `arun` is running on."""
        self.tasks: dict[asyncio.Task[None], Table] = {}
        """Those that run the handler there."""
        self.has_ended = threading.Event()
        self.is_closed = False
        self.has_workers = False
        self._open_tables: set[Table] = set()
        self._loop_size: int | None = None
        self._own_batch_size = self._read("batch_size")
        self.hook = HandlerHook(around_handler, self._read("group")) if around_handler else None
        self.is_ordered = self._read("ordering").lower() not in ("none", "key")

    def _read(self, name: str) -> str:
        return fetch_text(lib.consumer_get, self.handle, text(name, "an option's name"))

    def get(self, name: str) -> str:
        value = self._read(name)
        return self._own_batch_size if _is_batch_size(name) else value

    def set(self, name: str, value: object) -> None:
        spelled_name, spelled_value = option(name, value)
        call(lib.consumer_set, self.handle, spelled_name, spelled_value)
        if _is_batch_size(name):
            self._own_batch_size = spelled_value.decode().strip()
            self._loop_size = None

    def _use_batch_size(self, size: int | None) -> None:
        """A loop chooses its own size. Everything else sees the option as the user set it."""
        if size != self._loop_size:
            wanted = str(size or self._own_batch_size)
            # No option changes during a close, whose drain must still be served.
            with suppress(ClosedError):
                call(lib.consumer_set, self.handle, b"batch_size", wanted.encode())
            self._loop_size = size

    def check_no_workers(self) -> None:
        if self.has_workers:
            raise failure(ErrorCode.INVALID_STATE, "a handler receives this consumer's messages")

    def prepare_for_handler(self) -> None:
        self.check_no_workers()
        # The default limits polls only once it has been set.
        with suppress(ClosedError):
            self.set("concurrency", self.get("concurrency"))
        self._use_batch_size(None)
        if self.hook:
            self.hook.covers_blocks = False

    def take(self, table: Table, timeout_ms: int, size: int | None = None) -> list[Message]:
        """Fills the table with the next batch, unless the time is up first."""
        deadline = Deadline(timeout_ms)
        batch = c_void_p()
        try:
            while True:
                self._use_batch_size(size)
                wait_ms, began = deadline.slice_ms(), time.monotonic()
                call(lib.consumer_poll, self.handle, wait_ms, byref(batch))
                if batch:
                    return table.fill(batch)
                if not deadline.seconds_left():
                    return []
                if time.monotonic() - began < wait_ms / 2000:
                    time.sleep(EARLY_RETURN_PAUSE_SECONDS)
        except BaseException:
            # Ctrl-C is most often felt just as the poll returns.
            if batch:
                lib.consumer_settle_batch(self.handle, batch, Outcome.RELEASE, 0, None, None)
            raise
        finally:
            lib.batch_free(batch)

    def settle(self, messages: Iterable[Message], outcome: Outcome, delay: Duration = 0) -> int:
        messages, outcome = list(messages), Outcome(outcome)
        delay_ms = milliseconds(delay or 0, "delay")
        # Its token could name one of this consumer's messages.
        if any(message._table.member is not self for message in messages):
            raise invalid("the message came from another consumer")
        tokens, settled = array("Q"), c_size_t()
        stops_batch = self.is_ordered and outcome in (Outcome.RETRY, Outcome.RELEASE)
        for message in messages:
            table = message._table
            tokens.append(table.tokens[message._index])
            message._is_settled = True
            if stops_batch:
                table.expires = 0
        self.ledger.forget(tokens, outcome)
        if self.hook:
            self.hook.note_settled(messages, outcome)
        arguments = *tokens.buffer_info(), outcome, delay_ms, byref(settled)
        call(lib.consumer_settle, self.handle, *arguments)
        if self.is_closed and not settled.value:
            raise failure(ErrorCode.CLOSED, "the consumer is closed")
        return settled.value

    def open_table(self, task: object = None) -> Table:
        """A table for a loop or a worker, which must give it to `close_table`."""
        table = Table(self)
        table.reader = threading.get_ident(), task
        self._open_tables.add(table)
        return table

    def split_table(self, messages: list[Message], sizes: list[int]) -> list[list[Message]]:
        """Cuts a table's messages into batches, and opens a table for each but the first."""
        table, batches, start = messages[0]._table, [messages[: sizes[0]]], sizes[0]
        for size in sizes[1:]:
            part, batch = self.open_table(), messages[start : start + size]
            part.data, part.start = table.data, start * ROW_BYTES
            part.tokens = table.tokens[start : start + size]
            for index, message in enumerate(batch):
                message._table, message._index = part, index
            batches.append(batch)
            start += size
        del table.tokens[sizes[0] :]
        return batches

    def close_table(self, table: Table) -> None:
        """Gives back what was read ahead. A token counts once, so this can be repeated."""
        table.expires = 0
        self.ledger.flush()
        if unreached := table.tokens[table.reached :]:
            self.ledger.forget(unreached, Outcome.RELEASE)
            settle_quietly(self.handle, unreached, Outcome.RELEASE)
        self._open_tables.discard(table)

    def recall(self) -> None:
        """Makes loops give back what they have read ahead, after the message that they are at."""
        self.ledger.doubt()
        for table in self._open_tables.copy():
            if table.tokens:
                table.expires = 0

    def finish_loops(self, is_stuck: Callable[[int, object], bool]) -> None:
        """Ends the loops and `with` blocks that cannot go on while the caller waits for the drain."""
        for table in self._open_tables.copy():
            if is_stuck(*table.reader):
                self.close_table(table)
        self.ledger.release_stuck_blocks(is_stuck)

    def finish_loops_of_thread(self) -> None:
        me = threading.get_ident()
        self.finish_loops(lambda thread, _: thread == me)

    def is_own_task(self) -> bool:
        """Whether the caller is a running handler of `arun`, or a task that one has started."""
        return handled_table.get() in self.tasks.values()

    def is_own_thread(self) -> bool:
        """Whether a drain needs the calling thread, which must therefore not wait for one."""
        if self.event_loop:
            import asyncio

            with suppress(RuntimeError):  # This thread runs no event loop.
                if asyncio.get_running_loop() is self.event_loop:
                    return True
        me = threading.get_ident()
        return any(thread.ident == me for thread in self.threads.copy())

    def begin_close(self, timeout_ms: int) -> None:
        # The call lets other threads run, and their loops may read ahead until it has taken effect.
        self.recall()
        call(lib.consumer_begin_close, self.handle, timeout_ms)
        self.recall()

    def close(self, timeout_ms: int) -> None:
        if self.is_closed:
            return
        if self.is_own_thread():
            return self.begin_close(timeout_ms)
        self.begin_close(timeout_ms)
        self.finish_loops_of_thread()
        wait_for_event(self.has_ended, (timeout_ms + WIND_DOWN_MS) / 1000)
        self.conclude()

    def conclude(self) -> None:
        """Reports how the close went, once."""
        if self.is_closed:
            return
        self.is_closed = True
        self.ledger.doubt()
        try:
            call(lib.consumer_close, self.handle, 0)
        finally:
            deadline = Deadline(WIND_DOWN_MS)
            for thread in self.threads.copy():
                if thread.is_alive():
                    thread.join(deadline.seconds_left())
