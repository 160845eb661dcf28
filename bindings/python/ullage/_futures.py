"""The futures of asynchronous sends and requests, and the thread that completes them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ._client import log
from ._constants import ErrorCode
from ._errors import BufferFullError, StateError, UllageError, failure
from ._line import Line
from ._native import Owned, call, lib
from ._results import Tagged, fetch_results
from ._waiting import Deadline, start_thread

if TYPE_CHECKING:
    import asyncio

_POLL_MS = 3_600_000
_RESULTS_MAX = 1024
# Each send has this many tags to itself, one for each message of a batch.
_TAGS_PER_SEND = 1 << 24
_WIND_DOWN_SECONDS = 1.0


class Futures:
    def __init__(self, handle: Owned) -> None:
        self._handle = handle
        self._pending: dict[int, Future[Any]] = {}
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._line = Line()
        self._first_tags = itertools.count(0, _TAGS_PER_SEND)
        self._progress = threading.Condition()
        self._thread = start_thread("ullage-results", self._collect)

    def _is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread.ident

    def send(self, messages: object, count: int, wait_ms: int) -> list[Future[Any]]:
        return self._expect(
            count,
            lambda first: self.enqueue(lib.producer_send_async, wait_ms, messages, count, first),
        )

    def request(self, message: object, timeout_ms: int, wait_ms: int) -> list[Future[Any]]:
        return self._expect(
            1,
            lambda tag: self.enqueue(lib.producer_request_async, wait_ms, message, tag, timeout_ms),
        )

    def _expect(self, count: int, enqueue: Callable[[int], None]) -> list[Future[Any]]:
        first = self._next_first_tag()
        futures: list[Future[Any]] = []
        try:
            for tag in range(first, first + count):
                future = self._pending[tag] = Future()
                future.set_running_or_notify_cancel()  # A send cannot be taken back.
                futures.append(future)
            enqueue(first)
        except BaseException:
            for tag in range(first, first + count):
                self._pending.pop(tag, None)
            raise
        return futures

    def enqueue(self, function: object, wait_ms: int, *arguments: object) -> None:
        """Calls a function that waits for room in the send buffer."""
        try:
            return call(function, self._handle, *arguments, 0)
        except BufferFullError:
            # Results take room until they are collected, so their own thread would wait in vain.
            if not wait_ms or self._is_own_thread():
                raise
        deadline = Deadline(wait_ms)
        while True:
            try:
                return call(function, self._handle, *arguments, deadline.slice_ms())
            except BufferFullError:
                if not deadline.seconds_left():
                    raise

    async def asend(self, messages: object, count: int, size: int, wait_ms: int) -> list[Any]:
        def enqueue(first: int, slice_ms: int) -> None:
            call(lib.producer_send_async, self._handle, messages, count, first, slice_ms)

        return await self._await_results(count, enqueue, size, wait_ms)

    async def arequest(
        self, message: object, timeout_ms: int, size: int, wait_ms: int
    ) -> list[Any]:
        def enqueue(tag: int, slice_ms: int) -> None:
            call(lib.producer_request_async, self._handle, message, tag, timeout_ms, slice_ms)

        return await self._await_results(1, enqueue, size, wait_ms)

    async def asend_one_way(self, message: object, size: int, wait_ms: int) -> list[None]:
        enqueue = partial(call, lib.producer_send_one_way, self._handle, message)
        await self._line.enter(enqueue, size, wait_ms)
        return [None]

    async def _await_results(
        self, count: int, enqueue: Callable[[int, int], None], size: int, wait_ms: int
    ) -> list[Any]:
        import asyncio

        loop, first = asyncio.get_running_loop(), self._next_first_tag()
        futures = {tag: loop.create_future() for tag in range(first, first + count)}
        self._awaited.update(futures)
        try:
            await self._line.enter(partial(enqueue, first), size, wait_ms)
            results = [await future for future in futures.values()]
        except BaseException:
            for tag in futures:
                self._awaited.pop(tag, None)
            raise
        for result in results:
            if isinstance(result, UllageError):
                raise result
        return results

    def _next_first_tag(self) -> int:
        return next(self._first_tags) % (1 << 63)

    def _collect(self) -> None:
        try:
            while True:
                arguments = self._handle, _RESULTS_MAX, _POLL_MS
                self._complete_all(fetch_results(lib.producer_poll, *arguments))
        except StateError:
            pass
        except UllageError as fault:
            # A fault can lose results, and no future may wait for ever.
            lost = failure(fault.code, str(fault), possibly_stored=True)
            self._complete_all([(tag, lost) for tag in [*self._pending, *self._awaited]])

    def _complete_all(self, results: Iterable[Tagged]) -> None:
        # Each event loop is woken once for all of its results.
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], object]]] = {}
        for tag, result in results:
            if awaited := self._awaited.pop(tag, None):
                by_loop.setdefault(awaited.get_loop(), []).append((awaited, result))
            else:
                self._complete(tag, result)
        for loop, share in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_resolve, share)
        with self._progress:
            self._progress.notify_all()

    def _complete(self, tag: int, result: object) -> None:
        future = self._pending.get(tag)
        if future is None:  # Its task was cancelled, or Ctrl-C came just as the send was accepted.
            return
        try:
            if isinstance(result, UllageError):
                future.set_exception(result)
            else:
                future.set_result(result)
        except BaseException:
            log.exception("a future's callback failed")
        self._pending.pop(tag, None)

    def tags(self) -> list[int]:
        return [] if self._is_own_thread() else list(self._pending)

    def wait_for(self, tags: list[int], deadline: Deadline) -> None:
        """Waits until these futures are done, and their callbacks have returned."""
        with self._progress:
            for tag in tags:
                while tag in self._pending:
                    if not deadline.seconds_left():
                        raise failure(ErrorCode.TIMED_OUT, "a future's callback is still running")
                    # A send that is refused goes without notice.
                    self._progress.wait(min(deadline.seconds_left(), 0.1))

    def join(self, deadline: Deadline) -> None:
        """Waits for the last results, once the producer is closed."""
        if not self._is_own_thread():
            self._thread.join(deadline.seconds_left() + _WIND_DOWN_SECONDS)


def _resolve(results: list[tuple[asyncio.Future[Any], object]]) -> None:
    for future, result in results:
        if not future.cancelled():
            future.set_result(result)
