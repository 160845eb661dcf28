"""The asyncio tasks that call a handler. They give the outcomes that the threads of `run` do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import CoroutineType
from typing import Any

from ._awaiting import in_reserved_thread
from ._client import CLOSE_SECONDS, closing_after, log
from ._constants import Outcome
from ._errors import ClosedError, UllageError
from ._iteration import readiness_descriptor
from ._ledger import settle_quietly
from ._member import EARLY_RETURN_PAUSE_SECONDS, WIND_DOWN_MS, Member, handled_table
from ._message import ACK, RELEASE, Message, Table
from ._polling import Poller
from ._values import milliseconds
from ._watching import Watch
from ._workers import outcome_of

# More would keep the event loop from its other work for too long.
_BATCHES_PER_TURN = 64


class Tasks:
    """Gives each batch a task. The library's `concurrency` bounds how many there are."""

    def __init__(self, member: Member, handler: Callable[[Any], object], batches: bool) -> None:
        if not callable(handler):
            raise TypeError(f"the handler must be callable, not {type(handler).__name__}")
        self._member = member
        self._handler = handler
        self._takes_batches = batches
        self._poller = Poller(member)
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self._stopped = asyncio.Event()
        self._failure: BaseException | None = None
        self._is_ending = False

    async def run(self) -> None:
        member = self._member
        member.prepare_for_handler()
        self._watch = Watch(readiness_descriptor(member), self._on_readable)
        member.has_workers, member.event_loop = True, self._loop
        self._watch.start()
        serving = self._loop.create_task(self._serve())
        try:
            await self._outlast_cancellation(serving)
        finally:
            member.event_loop = None
            self._unwatch()
            self._watch.close()

    async def _serve(self) -> None:
        """Ends when the consumer has closed."""
        member = self._member
        while not self._stopped.is_set():
            try:
                await self._stopped.wait()
            except asyncio.CancelledError:  # `asyncio.run` cancels every task as it ends.
                self._begin_close()
        self._is_ending = True
        # The drain is over, so the messages of these will be delivered again.
        if late := list(member.tasks):
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=WIND_DOWN_MS / 1000)
        await in_reserved_thread("close", member.close, milliseconds(CLOSE_SECONDS, "timeout"))
        if self._failure:
            raise self._failure

    async def _outlast_cancellation(self, serving: asyncio.Task[None]) -> None:
        cancellation = None
        while not serving.done():
            try:
                await asyncio.wait([serving])
            except asyncio.CancelledError as error:
                cancellation = error
                self._begin_close()
        with closing_after(type(cancellation) if cancellation else None):
            serving.result()
        if cancellation:
            raise cancellation

    def _begin_close(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            with suppress(UllageError):  # The next poll meets the same fault.
                self._member.begin_close(milliseconds(CLOSE_SECONDS, "timeout"))

    def _unwatch(self) -> None:
        self._watch.stop()
        if self._pause:
            self._pause.cancel()

    def _on_readable(self) -> None:
        if not self._take_turn() and not self._stopped.is_set():
            # The descriptor also stays readable while events wait for their own thread.
            self._unwatch()
            self._pause = self._loop.call_later(EARLY_RETURN_PAUSE_SECONDS, self._watch.start)

    def _take_turn(self) -> bool:
        """Returns whether it has started a task."""
        started: list[asyncio.Task[None]] = []
        try:
            while len(started) < _BATCHES_PER_TURN and self._start_task(started):
                pass
        except Exception as error:  # noqa: BLE001 (`run` raises it)
            self._failure = None if isinstance(error, ClosedError) else error
            self._unwatch()
            self._stopped.set()
        finally:
            if started:
                self._loop.call_soon(self._after_first_steps, started)
        return bool(started)

    def _start_task(self, started: list[asyncio.Task[None]]) -> bool:
        member, task = self._member, None
        table = member.open_table()
        try:
            if messages := self._poller.take(table):
                handle = self._handle_together if self._takes_batches else self._handle_each
                task = self._loop.create_task(handle(table, messages))
                member.tasks[task] = table
                started.append(task)
        finally:
            if task is None:
                member.close_table(table)
        return task is not None

    def _after_first_steps(self, started: list[asyncio.Task[None]]) -> None:
        """A task cannot end itself: if it is cancelled before its first step, it runs no `finally`."""
        for task in started:
            if task.done():
                self._end_task(task)
            else:
                task.add_done_callback(self._end_task)

    def _end_task(self, task: asyncio.Task[None]) -> None:
        """This also sends, in one call, the acknowledgements of all tasks that have just ended."""
        self._member.close_table(self._member.tasks.pop(task))

    async def _handle_each(self, table: Table, messages: list[Message]) -> None:
        handled_table.set(table)
        succeeded = []
        try:
            for token, message in zip(table.tokens, messages):
                outcome = await self._judge(message, message)
                table.reached += 1
                if outcome is ACK:
                    succeeded.append(token)
                else:
                    self._member.settle([message], outcome)
                if not table.expires:
                    break
        except UllageError:
            pass  # The consumer has stopped, and `run` says why.
        finally:
            self._member.ledger.acknowledge_at_flush(succeeded)

    async def _handle_together(self, table: Table, messages: list[Message]) -> None:
        handled_table.set(table)
        outcome = await self._judge(messages, messages[0])
        table.reached = len(table.tokens)
        settle_quietly(self._member.handle, table.tokens, outcome)

    async def _judge(self, argument: Any, first: Message) -> Outcome:
        hook, outcome, error = self._member.hook, RELEASE, None
        after = hook and hook.begin(argument if self._takes_batches else [first])
        try:
            returned = self._handler(argument)
            if type(returned) is CoroutineType or isinstance(returned, Awaitable):
                returned = await returned
            outcome = outcome_of(returned, first)
        except BaseException as raised:
            error = raised
            if await self._is_interruption(raised):
                raise
            log.exception("the handler failed at %r, so that is retried", first)
            outcome = Outcome.RETRY
        finally:
            if after:
                after(outcome, error)
            del error  # Its traceback holds this frame.
        return outcome

    async def _is_interruption(self, raised: BaseException) -> bool:
        """Whether the program is ending, so that the message is released and costs no attempt.

        A handler that awaits something cancelled has failed. A release would repeat it for ever.
        """
        if isinstance(raised, asyncio.CancelledError):
            await asyncio.sleep(0)  # If all tasks were cancelled, `run` now learns of it.
            return self._is_ending
        return isinstance(raised, (KeyboardInterrupt, GeneratorExit))
