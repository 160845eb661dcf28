"""The producer."""

from __future__ import annotations

import inspect
import json
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from ctypes import byref, c_bool
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _abi
from ._awaiting import awaitable, in_thread
from ._client import CLOSE_SECONDS, Client
from ._constants import ErrorCode
from ._errors import failure, invalid
from ._events import Listener
from ._hooks import AroundSend, around_sending
from ._native import call, fetch, fetch_text, lib
from ._outgoing import Body, Fields, OutgoingMessage, compose, compose_batch
from ._queue import Queue, fetch_queues
from ._results import SendResult, fetch_results, stored
from ._sender import Sender
from ._transactions import AsyncChecker, BeginningTransaction, Checker, Transaction, on_running_loop
from ._values import Duration, FilePath, check_callback, configure, milliseconds, option, text
from ._view import MessageView, view_of_batch
from ._waiting import Deadline, interruptible

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

_ROOM_SECONDS = 30.0
_REQUEST_SECONDS = 3.0
# By process, since a fork can copy a lock that is held.
_reopening: dict[int, threading.Lock] = {}


class Producer(Client):
    """Sends messages. Any number of threads can share one.

    Keywords are the options of docs/options.md; `name_servers` is required. `config_file` names
    a properties file with more of them.
    `environment=True` first reads `NAMESRV_ADDR` and variables such as `ULLAGE_GROUP`.

    Errors and news of brokers go to `logging`, and to `on_event(event)`, on one thread.

    For transactions, give `group`, `transaction_topics` and `check_transaction(message)`. That
    returns the `TransactionState` of a half message of any producer in the group, on one thread.
    If it is a coroutine function, it runs on the event loop that the producer was made on.

    `around_send(sending)` is called on the sender's thread before each message is sent. It may
    return a function, which is called with the result and the error once the send has ended.

    In a forked child, the producer makes connections and threads of its own at its first use.
    """

    __slots__ = ("_around_send", "_changes", "_is_closed", "_open", "_own_sender")

    def __init__(
        self,
        *,
        config_file: FilePath | None = None,
        environment: bool = False,
        on_event: Listener = None,
        check_transaction: Checker | AsyncChecker | None = None,
        around_send: AroundSend | None = None,
        **options: object,
    ) -> None:
        if inspect.iscoroutinefunction(check_transaction):
            check_transaction = on_running_loop(check_transaction)
        for name, callback in (
            ("on_event", on_event),
            ("check_transaction", check_transaction),
            ("around_send", around_send),
        ):
            if callback is not None:
                check_callback(callback, name)
        if options.get("transaction_topics") and not check_transaction:
            raise invalid("transaction_topics needs a checker: pass `check_transaction` too")
        self._around_send = around_send
        config = configure(environment, config_file, options)
        self._open = partial(Sender, config, on_event, cast("Checker | None", check_transaction))
        self._changes: dict[bytes, bytes] = {}
        self._is_closed = False
        self._adopt(self._open())

    def _adopt(self, sender: Sender) -> None:
        self._own_sender = sender
        super().__init__(partial(sender.close, CLOSE_SECONDS))

    @property
    def _sender(self) -> Sender:
        if self._is_inherited():
            self._reopen()
        return self._own_sender

    def _reopen(self) -> None:
        with _reopening.setdefault(os.getpid(), threading.Lock()):
            if self._is_closed:
                raise failure(ErrorCode.CLOSED, "the producer is closed")
            if self._is_inherited():
                sender = self._open()
                for change in self._changes.items():
                    call(lib.producer_set, sender.handle, *change)
                self._adopt(sender)

    def _dispatch(self, message: _abi.Message, send: Callable[[object], list[T]]) -> T:
        if self._around_send:
            return self._dispatch_batch([message], send)[0]
        return send(byref(message))[0]

    def _dispatch_batch(
        self, messages: list[_abi.Message], send: Callable[[object], list[T]]
    ) -> list[T]:
        """`send` takes an array, and returns something for each message."""
        if not self._around_send:
            return send((_abi.Message * len(messages))(*messages))
        with around_sending(self._around_send, messages) as (natives, outcomes):
            outcomes += send(natives)
        return outcomes

    async def _adispatch(
        self, messages: list[_abi.Message], send: Callable[[object, int], Awaitable[list[T]]]
    ) -> list[T]:
        """`send` also takes the bytes of their bodies."""
        size = sum(message.body_size for message in messages)
        if not self._around_send:
            return await send((_abi.Message * len(messages))(*messages), size)
        with around_sending(self._around_send, messages) as (natives, outcomes):
            outcomes += await send(natives, size)
        return outcomes

    def send(
        self, topic: str | OutgoingMessage, body: Body | None = None, **fields: Unpack[Fields]
    ) -> SendResult:
        """Sends a message, and waits until it is stored. A str is sent as UTF-8.

        tags: the one tag that subscriptions filter by.
        keys: keys to look it up by.
        properties: names and values, all text.
        sharding_key: messages of one key are stored in order, in one queue.
        queue: one of `queues(topic)`, and no other.
        delay, deliver_at: when to deliver it; these need RocketMQ 5.
        delay_level: the same by one of the broker's levels, from 1 to 18.
        flag: a number that brokers store and do not read.

        Here and in the other sends, an `OutgoingMessage` can take the place of all arguments.
        """
        return self._dispatch(compose(topic, body, fields), partial(self._send, 1))

    def send_batch(self, messages: Iterable[OutgoingMessage]) -> list[SendResult]:
        """Stores messages of one topic together in one queue, or not at all."""
        batch = compose_batch(messages)
        return self._dispatch_batch(batch, partial(self._send, len(batch)))

    def _send(self, count: int, messages: object) -> list[SendResult]:
        return stored(
            interruptible(fetch_results, lib.producer_send, self._sender.handle, messages, count)
        )

    def send_async(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        wait: Duration = _ROOM_SECONDS,
        **fields: Unpack[Fields],
    ) -> Future[SendResult]:
        """Like `send`, but returns once the message is in the send buffer.

        It waits up to `wait` for room there, and then raises `BufferFullError`. The futures'
        callbacks share one thread, so they must not wait for other futures.
        """
        message, wait_ms = compose(topic, body, fields), milliseconds(wait, "wait")
        return self._dispatch(message, lambda native: self._sender.futures.send(native, 1, wait_ms))

    def send_batch_async(
        self, messages: Iterable[OutgoingMessage], *, wait: Duration = _ROOM_SECONDS
    ) -> list[Future[SendResult]]:
        """`send_batch` in the way of `send_async`."""
        batch, wait_ms = compose_batch(messages), milliseconds(wait, "wait")
        return self._dispatch_batch(
            batch, lambda natives: self._sender.futures.send(natives, len(batch), wait_ms)
        )

    def send_one_way(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        wait: Duration = _ROOM_SECONDS,
        **fields: Unpack[Fields],
    ) -> None:
        """Like `send_async`, but the broker does not answer. The message can be lost unnoticed."""

        def enqueue(native: object) -> list[None]:
            self._sender.futures.enqueue(
                lib.producer_send_one_way, milliseconds(wait, "wait"), native
            )
            return [None]

        self._dispatch(compose(topic, body, fields), enqueue)

    def transaction(
        self, topic: str | OutgoingMessage, body: Body | None = None, **fields: Unpack[Fields]
    ) -> Transaction:
        """Sends a half message, for `with producer.transaction(...):` around the local work.

        The message is delivered only if the transaction commits. It cannot be delayed.
        """
        return self._dispatch(compose(topic, body, fields), self._begin)

    def _begin(self, native: object) -> list[Transaction]:
        return [interruptible(Transaction, self, self._sender.handle, native)]

    def request(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        timeout: Duration = _REQUEST_SECONDS,
        **fields: Unpack[Fields],
    ) -> MessageView:
        """Sends a message, and waits for a consumer's `reply`.

        After `TimedOutError` it may still be handled. A late or second reply is dropped.
        """

        def ask(native: object) -> list[MessageView]:
            arguments = self._sender.handle, native, milliseconds(timeout, "timeout")
            reply = interruptible(
                fetch, view_of_batch, lib.producer_request, lib.batch_free, *arguments
            )
            assert reply
            return [reply]

        return self._dispatch(compose(topic, body, fields), ask)

    def request_async(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        timeout: Duration = _REQUEST_SECONDS,
        wait: Duration = _ROOM_SECONDS,
        **fields: Unpack[Fields],
    ) -> Future[MessageView]:
        """`request` in the way of `send_async`. `wait` also covers `requests_max_outstanding`."""
        limits = milliseconds(timeout, "timeout"), milliseconds(wait, "wait")
        return self._dispatch(
            compose(topic, body, fields),
            lambda native: self._sender.futures.request(native, *limits),
        )

    def reply(self, request: MessageView, body: Body, **fields: Unpack[Fields]) -> bool:
        """Answers a request. Returns whether the requester was still there to take it."""
        return self._dispatch(compose(request.topic, body, fields), partial(self._reply, request))

    def _reply(self, request: MessageView, native: object) -> list[bool]:
        properties, delivered = request._stored_properties(), c_bool()
        origin = (
            text(request.topic, "topic"),
            text(request.queue.broker, "broker"),
            properties,
            len(properties),
        )
        interruptible(
            call, lib.producer_reply_to, self._sender.handle, *origin, native, byref(delivered)
        )
        return [delivered.value]

    def recall(self, handle: SendResult | str) -> None:
        """Cancels a timed message, by its result or the `recall_handle` in that.

        It raises `StateError` once the message is due.
        """
        spelled = handle.recall_handle if isinstance(handle, SendResult) else handle
        if spelled is None:
            raise invalid("only a message that waits for its delay or deliver_at can be recalled")
        interruptible(call, lib.producer_recall, self._sender.handle, text(spelled, "the handle"))

    def queues(self, topic: str) -> list[Queue]:
        """The topic's writable queues, in Java's order."""
        arguments = self._sender.handle, text(topic, "topic")
        return interruptible(fetch_queues, lib.producer_queues, *arguments)

    def set(self, name: str, value: object) -> None:
        """Sets a live option. A value that is refused leaves the old one."""
        spelled_name, spelled_value = option(name, value)
        call(lib.producer_set, self._sender.handle, spelled_name, spelled_value)
        self._changes.pop(spelled_name, None)  # A forked child repeats them in order.
        self._changes[spelled_name] = spelled_value

    def health(self) -> dict[str, Any]:
        """`live`, `ready` and `problems`, for probes, as docs/producer.md describes."""
        return dict(json.loads(fetch_text(lib.producer_health, self._sender.handle)))

    def stats(self) -> dict[str, Any]:
        """Gauges and counters, as docs/producer.md describes."""
        return dict(json.loads(fetch_text(lib.producer_stats, self._sender.handle)))

    def metrics(self) -> str:
        """The same figures as Prometheus text."""
        return fetch_text(lib.producer_metrics, self._sender.handle)

    def flush(self, timeout: Duration | None = None) -> None:
        """Waits until every earlier send, request and commit has ended. Futures tell how."""
        timeout_ms, tags = milliseconds(timeout, "timeout"), self._sender.futures.tags()
        deadline = Deadline(timeout_ms)
        interruptible(call, lib.producer_flush, self._sender.handle, timeout_ms)
        self._sender.futures.wait_for(tags, deadline)

    def close(self, timeout: Duration = CLOSE_SECONDS) -> None:
        """Refuses new sends, lets open transactions end, flushes and disconnects.

        Sends that are left end with `ClosedError`, and this call with `TimedOutError`. It may be
        called again. In a forked child it leaves the parent's sends alone.
        """
        milliseconds(timeout, "timeout")
        self._is_closed = True
        if not self._is_inherited():
            interruptible(self._own_sender.close, timeout)

    async def asend(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        wait: Duration = _ROOM_SECONDS,
        **fields: Unpack[Fields],
    ) -> SendResult:
        """`send` under asyncio, with the limits of `send_async`.

        Sends enter the buffer in the order in which they began. One that is cancelled may
        still be stored.
        """
        return (await self._asend([compose(topic, body, fields)], wait))[0]

    async def asend_batch(
        self, messages: Iterable[OutgoingMessage], *, wait: Duration = _ROOM_SECONDS
    ) -> list[SendResult]:
        """`send_batch` in the way of `asend`."""
        return await self._asend(compose_batch(messages), wait)

    def _asend(self, messages: list[_abi.Message], wait: Duration) -> Awaitable[list[SendResult]]:
        futures, wait_ms = self._sender.futures, milliseconds(wait, "wait")
        return self._adispatch(
            messages, lambda natives, size: futures.asend(natives, len(messages), size, wait_ms)
        )

    async def asend_one_way(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        wait: Duration = _ROOM_SECONDS,
        **fields: Unpack[Fields],
    ) -> None:
        """`send_one_way` under asyncio."""
        send = partial(self._sender.futures.asend_one_way, wait_ms=milliseconds(wait, "wait"))
        await self._adispatch([compose(topic, body, fields)], send)

    async def arequest(
        self,
        topic: str | OutgoingMessage,
        body: Body | None = None,
        *,
        timeout: Duration = _REQUEST_SECONDS,
        wait: Duration = _ROOM_SECONDS,
        **fields: Unpack[Fields],
    ) -> MessageView:
        """`request` under asyncio, with the limits of `request_async`."""
        timeout_ms, wait_ms = milliseconds(timeout, "timeout"), milliseconds(wait, "wait")
        replies: list[MessageView] = await self._adispatch(
            [compose(topic, body, fields)],
            lambda native, size: self._sender.futures.arequest(native, timeout_ms, size, wait_ms),
        )
        return replies[0]

    async def areply(self, request: MessageView, body: Body, **fields: Unpack[Fields]) -> bool:
        """`reply` under asyncio."""
        [delivered] = await self._adispatch(
            [compose(request.topic, body, fields)],
            lambda native, _: in_thread(self._reply, request, native),
        )
        return delivered

    def atransaction(
        self, topic: str | OutgoingMessage, body: Body | None = None, **fields: Unpack[Fields]
    ) -> BeginningTransaction:
        """`transaction` for `async with`. Its `commit` and `rollback` never block."""
        return BeginningTransaction(self._abegin(compose(topic, body, fields)))

    async def _abegin(self, message: _abi.Message) -> Transaction:
        begun = await self._adispatch([message], lambda native, _: in_thread(self._begin, native))
        return begun[0]

    arecall = awaitable(recall)
    aqueues = awaitable(queues)
    aflush = awaitable(flush)
