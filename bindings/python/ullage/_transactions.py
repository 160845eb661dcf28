"""Transactions, and the thread that asks the checker."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from ctypes import byref, c_uint64
from typing import TYPE_CHECKING, Any

from ._client import log
from ._constants import ErrorCode, TransactionState
from ._errors import failure, until_stopped
from ._native import Owned, call, fetch, lib
from ._results import SendResult, fetch_results, stored
from ._view import MessageView, view_of_batch

if TYPE_CHECKING:
    from typing_extensions import Self

Checker = Callable[[MessageView], TransactionState]
AsyncChecker = Callable[[MessageView], Awaitable[TransactionState]]

_POLL_MS = 3_600_000
_ASYNC_CHECK_SECONDS = 30.0


class Transaction:
    """A message that its broker holds back until the local work has ended.

    `with` commits it when the block ends. If the block raises, the local work may have committed
    all the same, so the checker decides, unless `rollback` was called. It is ended once.
    """

    __slots__ = ("__weakref__", "_handle", "_leave", "_owner", "_token", "result")

    def __init__(self, owner: object, handle: Owned, message: object) -> None:
        """`owner` is the producer, which must not be collected meanwhile."""
        token = c_uint64()
        results = fetch_results(lib.producer_begin_transaction, handle, message, byref(token))
        self._owner, self._handle, self._token = owner, handle, token.value
        self._leave = weakref.finalize(
            self, lib.producer_end_transaction, handle, token.value, TransactionState.UNKNOWN, None
        )
        self.result: SendResult = stored(results)[0]
        """That of the half message."""

    @property
    def id(self) -> str:
        """The id that the checker and consumers see."""
        return self.result.id

    def commit(self) -> None:
        """Has the message delivered. If the broker does not get this, a check settles it."""
        self._end(TransactionState.COMMIT)

    def rollback(self) -> None:
        """Has the message dropped. Call it only if the local work is certain never to commit."""
        self._end(TransactionState.ROLLBACK)

    def leave_to_check(self) -> None:
        """Leaves the outcome to the checker, unless the transaction has ended."""
        self._leave()

    def _end(self, state: TransactionState) -> None:
        try:
            call(lib.producer_end_transaction, self._handle, self._token, state)
        finally:
            self._leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self._leave.alive:
            self.commit()
        self._leave()


class BeginningTransaction:
    """What `Producer.atransaction` returns. `async with` and `await` both give the `Transaction`."""

    __slots__ = ("_begin", "_transaction")

    def __init__(self, begin: Coroutine[Any, Any, Transaction]) -> None:
        self._begin = begin

    def __await__(self) -> Generator[Any, None, Transaction]:
        return self._begin.__await__()

    async def __aenter__(self) -> Transaction:
        self._transaction = await self._begin
        return self._transaction

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._transaction.__exit__(kind)


def on_running_loop(checker: AsyncChecker) -> Checker:
    """Lets the checks' thread ask a coroutine function."""
    import asyncio

    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        why = "check_transaction is a coroutine function, so make the producer on its event loop"
        raise failure(ErrorCode.INVALID_STATE, why) from None

    async def check(half: MessageView) -> TransactionState:
        return await checker(half)

    def ask(half: MessageView) -> TransactionState:
        answer = asyncio.run_coroutine_threadsafe(check(half), loop)
        try:
            return answer.result(_ASYNC_CHECK_SECONDS)
        finally:
            answer.cancel()

    return ask


def poll_check(producer: Owned, timeout_ms: int) -> MessageView | None:
    return fetch(view_of_batch, lib.producer_poll_check, lib.batch_free, producer, timeout_ms)


def serve_checks(producer: Owned, checker: Checker) -> None:
    with until_stopped():
        while True:
            if half := poll_check(producer, _POLL_MS):
                call(lib.producer_answer_check, producer, half._row().token, _ask(checker, half))


def _ask(checker: Checker, half: MessageView) -> TransactionState:
    try:
        state = checker(half)
        if isinstance(state, TransactionState):
            return state
        raise TypeError(f"it returned a {type(state).__name__} and not a TransactionState")
    except BaseException:
        log.exception("the checker failed at %r, so its broker will ask again", half)
        return TransactionState.UNKNOWN
