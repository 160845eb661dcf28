"""The asyncio tasks that call a handler. They give the outcomes that the threads of `run` do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from types import CoroutineType, coroutine
from typing import Any

from ._awaiting import in_reserved_thread
from ._client import CLOSE_SECONDS, closing_after
from ._constants import Outcome
from ._errors import ClosedError, UllageError
from ._iteration import readiness_descriptor
from ._member import EARLY_RETURN_PAUSE_SECONDS, WIND_DOWN_MS, Member, handled_table
from ._message import ACK, RELEASE, Message, Table
from ._outcomes import finish_all, finish_one, outcome_of, outcome_of_failure
from ._polling import SEVERAL_MAX, Poller
from ._stepping import JOB_DONE, Steps, run_until_one_waits
from ._values import milliseconds
from ._watching import Watch

# How long a task goes on to take messages while no handler waits, and so keeps the event loop.
_TURN_SECONDS = 0.001

_Work = Callable[[Table, list[Message]], Coroutine[Any, Any, None]]


class Tasks:
    """Gives each batch a task. The library's `concurrency` bounds how many there are.

    A task costs more than a quick handler. So single messages that were taken together begin in one
    task, and only when a handler waits do those behind it get their own.
    """

    def __init__(self, member: Member, handler: Callable[[Any], object], batches: bool) -> None:
        if not callable(handler):
            raise TypeError(f"the handler must be callable, not {type(handler).__name__}")
        self._member = member
        self._handler = handler
        self._takes_batches = batches
        self._handle = self._handle_together if batches else self._handle_each
        self._poller = Poller(member)
        self._has_taken = False
        """Since the descriptor was last found readable."""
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
        if singles := self._take():
            self._start(self._handle_singles, [singles])
        if not (self._has_taken or self._stopped.is_set()):
            # The descriptor also stays readable while events wait for their own thread.
            self._unwatch()
            self._pause = self._loop.call_later(EARLY_RETURN_PAUSE_SECONDS, self._watch.start)
        self._has_taken = False

    def _take(self) -> list[Message]:
        """Starts tasks for what is ready, but returns single messages that can begin in one."""
        try:
            return self._take_ready()
        except Exception as error:  # noqa: BLE001 (`run` raises it)
            self._failure = None if isinstance(error, ClosedError) else error
            self._unwatch()
            self._stopped.set()
            return []

    def _take_ready(self) -> list[Message]:
        batches: list[list[Message]] = []
        try:
            while len(batches) < SEVERAL_MAX:
                messages, sizes = self._poll()
                if not messages:
                    break
                self._has_taken = True
                if len(sizes) == len(messages) > 1 and not self._takes_batches:
                    return messages
                batches += self._member.split_table(messages, sizes)
                if len(messages) < SEVERAL_MAX:
                    break  # No more was ready.
            return []
        finally:
            # Those that start together also send their acknowledgements together.
            if batches:
                self._start(self._handle, batches)

    def _poll(self) -> tuple[list[Message], list[int]]:
        """If there are messages, their table is left open."""
        table, messages = self._member.open_table(), None
        try:
            messages, sizes = self._poller.take_several(table)
            return messages, sizes
        finally:
            if not messages:
                self._member.close_table(table)

    def _start(self, work: _Work, batches: list[list[Message]]) -> None:
        """Each batch has an open table, which is closed when its task ends."""
        member, started = self._member, []
        try:
            for messages in batches:
                table = messages[0]._table
                task = self._loop.create_task(work(table, messages))
                member.tasks.setdefault(task, table)  # An eager task may have gone on to another.
                started.append(task)
        finally:
            for messages in batches[len(started) :]:
                member.close_table(messages[0]._table)
            self._loop.call_soon(self._after_first_steps, started)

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

    async def _handle_singles(self, table: Table, messages: list[Message]) -> None:
        member, stop_at = self._member, monotonic() + _TURN_SECONDS
        task: Any = asyncio.current_task()
        with suppress(UllageError):  # The consumer has stopped, and `run` says why.
            while messages:
                table = member.tasks[task] = messages[0]._table
                handled_table.set(table)
                pass_on = partial(self._pass_on_unreached, table, messages)
                if not await run_until_one_waits(self._jobs(messages), pass_on):
                    return
                member.close_table(table)
                messages = self._take() if monotonic() < stop_at else []

    @coroutine
    def _jobs(self, messages: list[Message]) -> Steps:
        for message in messages:
            finish_one(message, (yield from self._judge(message, message)))
            yield JOB_DONE

    def _pass_on_unreached(self, table: Table, messages: list[Message]) -> None:
        """A handler is about to wait, and neither those before it nor those behind it must."""
        self._member.ledger.flush()
        kept = table.reached + 1
        sizes = [kept] + [1] * (len(messages) - kept)
        self._start(self._handle_each, self._member.split_table(messages, sizes)[1:])
        messages.clear()

    async def _handle_each(self, table: Table, messages: list[Message]) -> None:
        handled_table.set(table)
        try:
            for message in messages:
                if not finish_one(message, await self._judge(message, message)):
                    break
        except UllageError:
            pass  # The consumer has stopped, and `run` says why.

    async def _handle_together(self, table: Table, messages: list[Message]) -> None:
        handled_table.set(table)
        finish_all(table, await self._judge(messages, messages[0]))

    async def _judge(self, argument: Any, first: Message) -> Outcome:
        hook, outcome, error = self._member.hook, RELEASE, None
        after = hook and hook.begin(argument if self._takes_batches else [first])
        try:
            returned = self._handler(argument)
            if type(returned) is CoroutineType or isinstance(returned, Awaitable):
                returned = await returned
            outcome = ACK if returned is None else outcome_of(returned, first)
        except BaseException as raised:
            error = raised
            if await self._is_interruption(raised):
                raise
            outcome = outcome_of_failure(first)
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
