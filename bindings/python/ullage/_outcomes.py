"""What becomes of the messages that a handler was called with, on a thread or in a task."""

from __future__ import annotations

from ._client import log
from ._constants import Outcome
from ._ledger import settle_quietly
from ._message import ACK, Message, Table


def outcome_of(returned: object, first: Message) -> Outcome:
    if returned is None or returned is True:
        return ACK
    if isinstance(returned, Outcome):
        return returned
    # False, or a coroutine that never ran, must not pass for success.
    log.error(
        "the handler returned a value of type %s and not None, True or an Outcome for %r, "
        "which counts as a failed attempt",
        type(returned).__name__,
        first,
    )
    return Outcome.RETRY


def outcome_of_failure(first: Message) -> Outcome:
    """For the `except` block that has caught it."""
    log.exception("the handler failed at %r, which counts as a failed attempt", first)
    return Outcome.RETRY


def finish_one(message: Message, outcome: Outcome) -> bool:
    """Returns whether its batch may go on. An acknowledgement leaves when the table is closed."""
    table = message._table
    table.reached += 1
    if outcome is ACK:
        table.member.ledger.acks.add(table.tokens[message._index])
    else:
        table.member.settle([message], outcome)
    return table.expires > 0


def finish_all(table: Table, outcome: Outcome) -> None:
    table.reached = len(table.tokens)
    settle_quietly(table.member.handle, table.tokens, outcome)
