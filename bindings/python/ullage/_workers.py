"""The threads that call a handler."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ._client import log
from ._constants import Outcome
from ._errors import ClosedError, until_stopped
from ._ledger import settle_quietly
from ._member import Member
from ._message import Message, Table
from ._values import check_callback
from ._waiting import start_thread

_RETIRE_AFTER_MS = 60_000


class Workers:
    """Keeps one thread waiting for the next batch. The library's `concurrency` bounds the rest."""

    def __init__(
        self, owner: object, member: Member, handler: Callable[[Any], object], batches: bool
    ) -> None:
        """`owner` is the consumer, which must not be collected while the threads run."""
        check_callback(handler, "the handler", "; await `arun` for that")
        self._owner = owner
        self._member = member
        self._handler = handler
        self._takes_batches = batches
        self._lock = threading.Lock()
        self._waiting = 0

    def start(self) -> None:
        self._member.prepare_for_handler()
        self._add_thread()
        self._member.has_workers = True

    def _add_thread(self) -> None:
        with self._lock:
            if not self._waiting:
                start_thread("ullage-worker", self._work)
                self._waiting += 1

    def _work(self) -> None:
        self._member.threads.add(threading.current_thread())
        try:
            # A handler that forks leaves a copy of this thread, which has nothing more to do.
            with until_stopped():
                while self._take_turn():
                    pass
        finally:
            self._member.threads.discard(threading.current_thread())

    def _take_turn(self) -> bool:
        table = self._member.open_table()
        try:
            messages = self._member.take(table, _RETIRE_AFTER_MS)
            with self._lock:
                if not messages and self._waiting == 1:
                    return True
                self._waiting -= 1
            if not messages:
                return False
            try:
                self._add_thread()
            except RuntimeError as error:
                log.debug("going on with the worker threads that there are: %s", error)
            with suppress(ClosedError):
                if self._takes_batches:
                    self._handle_together(table, messages)
                else:
                    self._handle_each(table, messages)
            with self._lock:
                self._waiting += 1
            return True
        finally:
            self._member.close_table(table)

    def _handle_each(self, table: Table, messages: list[Message]) -> None:
        succeeded = []
        for token, message in zip(table.tokens, messages):
            outcome = self._judge(message, message)
            table.reached += 1
            if outcome is Outcome.ACK:
                succeeded.append(token)
            else:
                self._member.settle([message], outcome)
            if not table.expires:
                break
        settle_quietly(self._member.handle, succeeded, Outcome.ACK)

    def _handle_together(self, table: Table, messages: list[Message]) -> None:
        outcome = self._judge(messages, messages[0])
        table.reached = len(table.tokens)
        settle_quietly(self._member.handle, table.tokens, outcome)

    def _judge(self, argument: Any, first: Message) -> Outcome:
        hook, error = self._member.hook, None
        after = hook and hook.begin(argument if self._takes_batches else [first])
        try:
            outcome = outcome_of(self._handler(argument), first)
        except BaseException as raised:
            log.exception("the handler failed at %r, so that is retried", first)
            outcome, error = Outcome.RETRY, raised
        if after:
            after(outcome, error)
        del error  # Its traceback holds this frame.
        return outcome


def outcome_of(returned: object, first: Message) -> Outcome:
    if returned is None or returned is True:
        return Outcome.ACK
    if isinstance(returned, Outcome):
        return returned
    # False, or a coroutine that never ran, must not pass for success.
    log.error(
        "the handler returned a value of type %s and not None, True or an Outcome, so %r is retried",
        type(returned).__name__,
        first,
    )
    return Outcome.RETRY
