"""The consumer."""

from __future__ import annotations

import json
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from functools import partial
from typing import Any, Generic, TypeVar, Union

from ._awaiting import in_reserved_thread, in_thread
from ._client import CLOSE_SECONDS, Client
from ._constants import Outcome
from ._events import Allocator, Listener, serve_events
from ._hooks import AroundHandler
from ._iteration import iterate, iterate_async, readiness_descriptor
from ._member import WIND_DOWN_MS, Member
from ._message import Message, Table
from ._native import call, fetch_text, lib
from ._queue import Position, Queue, fetch_queues, position_arguments, scope_arguments
from ._values import (
    Duration,
    FilePath,
    check_callback,
    configure,
    integer,
    milliseconds,
    tag_filter,
    text,
)
from ._waiting import Deadline, interruptible, start_thread, wait_for_event
from ._workers import Workers

T = TypeVar("T")
Verdict = Union[Outcome, bool, None]
Handler = Callable[[Message], Verdict]
BatchHandler = Callable[[list[Message]], Verdict]

_ABANDON_MS = 1000
_READ_AHEAD = 256


class _Live(Generic[T]):
    """A live option as a property."""

    def __init__(self, parse: Callable[[str], T]) -> None:
        self._parse = parse

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self.__doc__ = f"The option `{name}`, which can be set while the consumer runs."

    def __get__(self, consumer: Consumer | None, owner: type | None = None) -> T:
        if consumer is None:
            return self  # type: ignore[return-value]
        return self._parse(consumer.get(self._name))

    def __set__(self, consumer: Consumer, value: T | str) -> None:
        consumer.set(self._name, value)


def _bytes(value: str) -> int:
    """The library gives a size back as it was written."""
    number = value.lower().rstrip("kmgib")
    unit = value.lower()[len(number) :]
    return int(number) << {"kib": 10, "mib": 20, "gib": 30}.get(unit, 0)


def _concurrency(value: str) -> int | str:
    return "auto" if value.strip().lower() == "auto" else int(value)


class Consumer(Client):
    """A member of a consumer group, which joins at its first subscription.

    Keywords are the options of docs/options.md; `name_servers` and `group` are required, and
    `from` is spelled `from_`. `config_file` names a properties file with more of them.
    `environment=True` first reads `NAMESRV_ADDR` and variables such as `ULLAGE_GROUP`.

    `on_event(event)` is called on one thread, in order. A revoked queue is committed only after
    it returns. With `confirm_assign=True` it can `seek` assigned queues before they start, and is
    asked again if it raises. `allocate(queues, members, own_index)` returns this member's share
    of a topic.

    `around_handler(handling)` is called before each call of a handler and each `with message:`
    block, on that thread. It may return a function, which is called afterwards with the outcome and
    the exception.

    Receive in one way at a time: by a loop, by `poll`, or by a handler. Delivery is at least
    once. Every method may be called from any thread.
    """

    # A misspelled property fails, and does not become a new attribute.
    __slots__ = ("_member",)

    queue_max_messages = _Live(int)
    queue_max_bytes = _Live(_bytes)
    queue_max_span = _Live(int)
    memory_budget_bytes = _Live(_bytes)
    rate_limit_messages = _Live(float)
    concurrency = _Live(_concurrency)
    batch_size = _Live(int)

    def __init__(
        self,
        *,
        config_file: FilePath | None = None,
        environment: bool = False,
        on_event: Listener = None,
        allocate: Allocator = None,
        around_handler: AroundHandler | None = None,
        **options: object,
    ) -> None:
        for name, callback in (
            ("on_event", on_event),
            ("allocate", allocate),
            ("around_handler", around_handler),
        ):
            if callback is not None:
                check_callback(callback, name)
        if on_event:
            options.setdefault("confirm_revoke", True)
        if allocate:
            options.setdefault("allocation", "custom")
        self._member = member = Member(configure(environment, config_file, options), around_handler)
        start_thread("ullage-events", serve_events, member, on_event, allocate)
        super().__init__(partial(member.close, _ABANDON_MS))

    def subscribe(self, topic: str, tags: str | Iterable[str] = "*") -> None:
        """Subscribes, or changes the filter: "*", tags joined by "||", or a list of tags.

        A topic that does not exist is logged, and awaited.
        """
        call(lib.consumer_subscribe, self._member.handle, text(topic, "topic"), tag_filter(tags))

    def subscribe_sql(self, topic: str, expression: str) -> None:
        """Subscribes with an SQL92 filter on properties, such as "amount > 100"."""
        arguments = text(topic, "topic"), text(expression, "expression")
        call(lib.consumer_subscribe_sql, self._member.handle, *arguments)

    def unsubscribe(self, topic: str) -> None:
        """Starts to drain and hand over the topic's queues."""
        self._redirect(lib.consumer_unsubscribe, text(topic, "topic"))

    def messages(
        self, *, idle_timeout: Duration | None = None, read_ahead: int = _READ_AHEAD
    ) -> Generator[Message, None, None]:
        """Yields messages until the consumer is closed, or none has come for `idle_timeout`.

        The loop settles nothing: put each message's work in `with message:`, or call its `ack`.
        One that is dropped unsettled is released, and the next step raises `StateError`.
        A quick loop takes up to `read_ahead` messages at a time.
        """
        return iterate(self, self._member, *self._loop_limits(idle_timeout, read_ahead))

    def amessages(
        self, *, idle_timeout: Duration | None = None, read_ahead: int = _READ_AHEAD
    ) -> AsyncGenerator[Message, None]:
        """`messages` for `async for`, under asyncio."""
        return iterate_async(self, self._member, *self._loop_limits(idle_timeout, read_ahead))

    def _loop_limits(self, idle_timeout: Duration | None, read_ahead: int) -> tuple[int, int]:
        self._member.check_no_workers()
        idle_ms = milliseconds(idle_timeout, "idle_timeout")
        return idle_ms, integer(read_ahead, "read_ahead", 1, 65536)

    def __iter__(self) -> Iterator[Message]:
        return self.messages()

    def __aiter__(self) -> AsyncIterator[Message]:
        return self.amessages()

    def poll(self, timeout: Duration | None = None) -> list[Message]:
        """Takes up to `batch_size` messages, or none if the time is up. You must settle each.

        Raises `ClosedError` once the consumer is closed.
        """
        self._member.check_no_workers()
        return self._member.take(Table(self._member), milliseconds(timeout, "timeout"))

    def settle(
        self, messages: Iterable[Message], outcome: Outcome = Outcome.ACK, *, delay: Duration = 0
    ) -> int:
        """Settles many messages in one call, and returns how many counted; see `Message`."""
        return self._member.settle(messages, outcome, delay)

    def fileno(self) -> int:
        """A descriptor that is readable while `poll` may have something. Do not read or close it."""
        return readiness_descriptor(self._member)

    def start(self, handler: Handler) -> None:
        """Has `handler(message)` called on up to `concurrency` threads, and returns.

        Returning None or True acknowledges the message, unless the handler has settled it. It may
        return an `Outcome` too. If it raises, or returns anything else, the message is retried.
        The consumer runs until it is closed, even if you keep no reference to it.
        """
        Workers(self, self._member, handler, batches=False).start()

    def start_batches(self, handler: BatchHandler) -> None:
        """Like `start`, with lists of up to `batch_size` messages."""
        Workers(self, self._member, handler, batches=True).start()

    def run(self, handler: Handler) -> None:
        """Like `start`, but returns when the consumer is closed. Ctrl-C closes it.

        If a fault in the library stops the consumer, this raises `UllageError` with the cause.
        """
        self.start(handler)
        self._serve()

    def run_batches(self, handler: BatchHandler) -> None:
        """Like `run`, with lists of up to `batch_size` messages."""
        self.start_batches(handler)
        self._serve()

    async def arun(self, handler: Callable[[Message], Awaitable[Verdict]]) -> None:
        """`run` for an `async def` handler, which runs in up to `concurrency` tasks.

        Cancelling this closes the consumer. It lets the running handlers finish first.
        """
        from ._tasks import Tasks

        await Tasks(self._member, handler, batches=False).run()

    async def arun_batches(self, handler: Callable[[list[Message]], Awaitable[Verdict]]) -> None:
        """Like `arun`, with lists of up to `batch_size` messages."""
        from ._tasks import Tasks

        await Tasks(self._member, handler, batches=True).run()

    def _serve(self) -> None:
        with self:
            wait_for_event(self._member.has_ended)

    def set(self, name: str, value: object) -> None:
        """Sets any live option. A value that is refused leaves the old one."""
        self._member.set(name, value)

    def get(self, name: str) -> str:
        """An option's present value. A secret reads as "***"."""
        return self._member.get(name)

    def pause(self, scope: Queue | str | None = None) -> None:
        """Stops delivering from a queue, a topic or everything. The member keeps its queues."""
        self._redirect(lib.consumer_pause, *scope_arguments(scope))

    def resume(self, scope: Queue | str | None = None) -> None:
        """Undoes a pause of the same scope."""
        call(lib.consumer_resume, self._member.handle, *scope_arguments(scope))

    def seek(self, scope: Queue | str | None, to: Position) -> None:
        """Moves this member's queues to "first", "last", an offset or a time."""
        self._redirect(lib.consumer_seek, *scope_arguments(scope), *position_arguments(to))

    def _redirect(self, function: Any, *arguments: object) -> None:
        self._member.ledger.flush()
        call(function, self._member.handle, *arguments)
        self._member.recall()

    def assignment(self) -> list[Queue]:
        """The queues that the member reads now, sorted."""
        return fetch_queues(lib.consumer_assignment, self._member.handle)

    @property
    def client_id(self) -> str:
        """The id that brokers know the member by. It gets a new one when it rejoins."""
        return fetch_text(lib.consumer_client_id, self._member.handle)

    def health(self) -> dict[str, Any]:
        """`live`, `ready` and `problems`, for probes, as docs/stats.md describes."""
        return dict(json.loads(fetch_text(lib.consumer_health, self._member.handle)))

    def stats(self) -> dict[str, Any]:
        """Counters, gauges and each queue's state, as docs/stats.md describes."""
        self._member.ledger.flush()
        return dict(json.loads(fetch_text(lib.consumer_stats, self._member.handle)))

    def metrics(self) -> str:
        """The same figures as Prometheus text."""
        self._member.ledger.flush()
        return fetch_text(lib.consumer_metrics, self._member.handle)

    def leave(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """Hands over all queues and leaves the group, keeping the subscriptions.

        After `TimedOutError` it goes on leaving. From a callback, or with 0, it only begins.
        """
        member, timeout_ms = self._member, milliseconds(timeout, "timeout")
        self._redirect(lib.consumer_leave, 0)
        if timeout_ms and not member.is_own_thread():
            member.finish_loops_of_thread()
            interruptible(call, lib.consumer_leave, member.handle, timeout_ms)

    async def aleave(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """`leave` that lets other tasks finish their messages meanwhile."""
        member, timeout_ms = self._member, milliseconds(timeout, "timeout")
        self._redirect(lib.consumer_leave, 0)
        if timeout_ms and not member.is_own_task():
            self._finish_loops_of_task()
            await in_thread(call, lib.consumer_leave, member.handle, timeout_ms)

    def rejoin(self) -> None:
        """Returns to the group after `leave`."""
        call(lib.consumer_rejoin, self._member.handle)

    def begin_close(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """Begins to close, and returns. Loops and `run` finish their messages, and then end.

        This is the call for a signal handler.
        """
        self._member.begin_close(milliseconds(timeout, "timeout"))

    def close(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """Drains, commits and leaves the group. From a callback it only begins.

        `TimedOutError` says how many messages may be delivered again; it is closed all the same.
        It may be called again, and does nothing in a forked child. Inside `with message:` it
        releases that message; `begin_close` lets the block end.
        """
        if not self._is_inherited():
            self._member.close(milliseconds(timeout, "timeout"))

    async def aclose(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """`close` that lets other tasks finish their messages. From a handler it only begins."""
        import asyncio

        member, timeout_ms = self._member, milliseconds(timeout, "timeout")
        if self._is_inherited() or member.is_closed:
            return
        member.begin_close(timeout_ms)
        if member.is_own_task():
            return
        deadline = Deadline(timeout_ms + WIND_DOWN_MS)
        while not member.has_ended.is_set() and deadline.seconds_left():
            self._finish_loops_of_task()
            await asyncio.sleep(0.005)
        await in_reserved_thread("close", member.conclude)

    def _finish_loops_of_task(self) -> None:
        """And those of tasks that have ended."""
        import asyncio

        me = asyncio.current_task()
        self._member.finish_loops(
            lambda _, task: isinstance(task, asyncio.Task) and (task is me or task.done())
        )

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is not None:
            self._member.ledger.release_latest()
        super().__exit__(kind, *rest)

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is not None:
            self._member.ledger.release_latest()
        await super().__aexit__(kind, *rest)
