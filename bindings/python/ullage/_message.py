"""A consumer's messages, which must be settled."""

from __future__ import annotations

from contextlib import suppress
from ctypes import c_void_p
from itertools import repeat
from math import inf
from threading import get_ident
from typing import TYPE_CHECKING

from ._constants import Outcome
from ._errors import ClosedError, StateError
from ._values import Duration
from ._view import MessageView, Packed

if TYPE_CHECKING:
    from ._member import Member

# Looking a member up in an enum takes as long as a call.
ACK, RELEASE = Outcome.ACK, Outcome.RELEASE


class Table(Packed):
    """One batch, and how far a loop or a worker has come through it."""

    __slots__ = ("epoch", "expires", "member", "reached", "reader", "tokens")

    def __init__(self, member: Member) -> None:
        self.member = member
        self.data, self.start = b"", 0
        self.tokens: list[int] = []
        self.reached = 0
        """How many of its messages the application has been given."""
        self.epoch = -1
        """For a loop's batch, the ledger's epoch when it was taken."""
        self.expires = inf
        """When the messages that the loop has not reached are to go back."""
        self.reader: tuple[int, object] = (0, None)
        """The loop's thread, and its task if it has one."""

    def fill(self, batch: c_void_p) -> list[Message]:
        self.tokens, bodies = self.unpack(batch)
        return list(map(Message, repeat(self), range(len(bodies)), bodies))


def _current_task() -> object:
    import asyncio  # Only an `async for` leads here, so it is loaded already.

    try:
        return asyncio.current_task()
    except RuntimeError:  # The message was passed on to a thread.
        return None


def outcome_of_block(kind: type[BaseException] | None) -> Outcome:
    """That of a `with` block which ends with this kind of exception."""
    if kind is None:
        return Outcome.ACK
    # The rest interrupt the work from outside: Ctrl-C, cancellation, a generator's end.
    return Outcome.RETRY if issubclass(kind, (Exception, SystemExit)) else Outcome.RELEASE


class Message(MessageView):
    """A message that a consumer has received.

    The first of `ack`, `retry`, `dead_letter` and `release` settles it. Each returns whether it
    counted, which it does not if the message was settled before, timed out, or lost its queue.
    They work on any thread or task, and raise `ClosedError` once the consumer is closed.

    `with message:` acknowledges it when the block ends, unless it is settled by then. If the block
    raises, the message is retried and the exception goes on. Cancellation and Ctrl-C release it.
    """

    __slots__ = ("__weakref__", "_block", "_is_settled")

    _table: Table

    def __init__(self, table: Table, index: int, body: bytes) -> None:
        self._table = table
        self._index = index
        self._is_settled = False
        # The thread and task that have entered `with message`.
        self._block: tuple[int, object] | None = None
        self.body = body

    def __enter__(self) -> Message:  # noqa: PYI034 (users make no subclasses)
        table = self._table
        self._block = get_ident(), table.reader[1] and _current_task()
        if hook := table.member.hook:
            hook.enter_block(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: object
    ) -> None:
        table = self._table
        member = table.member
        try:
            if self._is_settled:
                return
            if kind is None:
                # This is `ack`, without the cost of calling it.
                if member.ledger.acknowledge(table.tokens[self._index], table.epoch):
                    self._is_settled = True
                else:
                    self._settle(ACK)
            else:
                with suppress(StateError):
                    self._settle(outcome_of_block(kind))
        except ClosedError:
            return  # The close has reported it as unsettled.
        finally:
            if member.hook:
                member.hook.exit_block(self, error)

    def ack(self) -> bool:
        """It was handled."""
        table = self._table
        if table.member.ledger.acknowledge(table.tokens[self._index], table.epoch):
            self._is_settled = True
            return True
        return self._settle(ACK)

    def retry(self, delay: Duration = 0) -> bool:
        """Deliver it again later; after `max_retries` it goes to the dead-letter topic.

        Without a `delay` the delays grow as Java's do. A broker rounds one up to its next level.
        """
        return self._settle(Outcome.RETRY, delay)

    def dead_letter(self) -> bool:
        """Send it to the group's dead-letter topic."""
        return self._settle(Outcome.DEAD_LETTER)

    def release(self) -> bool:
        """It was not looked at: deliver it again as the same attempt."""
        return self._settle(Outcome.RELEASE)

    def _settle(self, outcome: Outcome, delay: Duration = 0) -> bool:
        return self._table.member.settle([self], outcome, delay) == 1
