"""The threads that call a handler."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic, thread_time
from typing import Any

from ._constants import Outcome
from ._crew import Crew, Worker
from ._errors import ClosedError, until_stopped
from ._member import Member
from ._message import Message, Table
from ._outcomes import finish_all, finish_one, outcome_of, outcome_of_failure
from ._polling import Poller
from ._values import check_callback

_POLL_MS = 3_600_000
# Well under the 5 ms after which Python takes the GIL away, perhaps in the middle of a handler.
_TURN_CPU_SECONDS = 0.002


class Workers:
    """What each thread of a `Crew` does."""

    def __init__(
        self, owner: object, member: Member, handler: Callable[[Any], object], batches: bool
    ) -> None:
        """`owner` is the consumer, which must not be collected while the threads run."""
        check_callback(handler, "the handler", "; await `arun` for that")
        self._owner = owner
        self._member = member
        self._handler = handler
        self._takes_batches = batches

    def start(self) -> None:
        self._member.prepare_for_handler()
        Crew(self._work).add_worker()
        self._member.has_workers = True

    def _work(self, crew: Crew, worker: Worker) -> None:
        self._member.threads.add(threading.current_thread())
        try:
            poller = Poller(self._member)
            # A handler that forks leaves a copy of this thread, which has nothing more to do.
            with until_stopped():
                while crew.end_turn(worker, self._take_turn(crew, worker, poller)):
                    pass
                return
            crew.disband()
        finally:
            crew.leave(worker)
            self._member.threads.discard(threading.current_thread())

    def _take_turn(self, crew: Crew, worker: Worker, poller: Poller) -> bool:
        """Waits for a batch, and goes on with those that are ready. Returns whether it ran dry."""
        cpu_limit, check_at = thread_time() + _TURN_CPU_SECONDS, 0.0
        take: Callable[[Table], list[Message]] = self._wait
        while self._handle_next(crew, worker, take):
            take = poller.take
            # The thread's own clock takes a system call, and runs no faster than this one.
            if (now := monotonic()) >= check_at:
                if (left := cpu_limit - thread_time()) <= 0:
                    return False
                check_at = now + left
        return True

    def _wait(self, table: Table) -> list[Message]:
        return self._member.take(table, _POLL_MS)

    def _handle_next(
        self, crew: Crew, worker: Worker, take: Callable[[Table], list[Message]]
    ) -> bool:
        table = self._member.open_table()
        try:
            if not (messages := take(table)):
                return False
            crew.enter_handler(worker)
            try:
                if self._takes_batches:
                    finish_all(table, self._judge(messages, messages[0]))
                else:
                    for message in messages:
                        if not finish_one(message, self._judge(message, message)):
                            break
            except ClosedError:
                pass
            crew.exit_handler(worker)
            return True
        finally:
            self._member.close_table(table)

    def _judge(self, argument: Any, first: Message) -> Outcome:
        hook, error = self._member.hook, None
        after = hook and hook.begin(argument if self._takes_batches else [first])
        try:
            outcome = outcome_of(self._handler(argument), first)
        except BaseException as raised:  # noqa: BLE001 (it is logged)
            outcome, error = outcome_of_failure(first), raised
        if after:
            after(outcome, error)
        del error  # Its traceback holds this frame.
        return outcome
