"""The application's code around sends and around handling. A hook that raises is only logged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Optional, TypeVar

from . import _abi
from ._client import log
from ._constants import Outcome
from ._native import decode
from ._outgoing import add_properties
from ._results import SendResult
from ._transactions import Transaction
from ._view import MessageView
from ._waiting import takes_signals

T = TypeVar("T")


class Sending(NamedTuple):
    """A message that is about to be sent."""

    topic: str
    """For a reply, that of its request."""
    tags: str
    keys: list[str]
    body_size: int
    added_properties: dict[str, str]
    """What the hook puts here is sent too, in place of any property of the same name."""


class Handling(NamedTuple):
    """Messages that are about to be handled."""

    group: str
    messages: Sequence[MessageView]


AfterSend = Callable[[Optional[SendResult], Optional[BaseException]], object]
AroundSend = Callable[[Sending], Optional[AfterSend]]
AfterHandling = Callable[[Outcome, Optional[BaseException]], object]
AroundHandler = Callable[[Handling], Optional[AfterHandling]]


def _run(hook: Callable[..., T] | None, *arguments: object) -> T | None:
    try:
        return hook(*arguments) if hook else None
    except BaseException as error:
        # These may come from a signal. All else is the hook's own failure, even a cancellation.
        if isinstance(error, (KeyboardInterrupt, SystemExit)) and takes_signals():
            raise
        log.exception("a hook failed")
        return None


@contextmanager
def around_sending(
    hook: AroundSend, messages: list[_abi.Message]
) -> Iterator[tuple[object, list[Any]]]:
    """Gives the array to send, and a list in which to put what came of each message."""
    # The hook's properties go into copies, and `messages` keeps alive what those point to.
    copies, afters = [_abi.Message.from_buffer_copy(message) for message in messages], []
    outcomes: list[Any] = []
    try:
        for copy in copies:
            topic, tags, keys = (decode(text or b"") for text in (copy.topic, copy.tags, copy.keys))
            sending = Sending(topic, tags, keys.split(), copy.body_size, {})
            afters.append(_run(hook, sending))
            add_properties(copy, sending.added_properties)
        natives: Any = (_abi.Message * len(copies))(*copies)
        natives.originals = messages  # A thread may read it after its caller has given up.
        yield natives, outcomes
    except BaseException as error:
        for after in afters:
            _run(after, None, error)
        raise
    for after, outcome in zip(afters, outcomes):
        if isinstance(outcome, Future):
            outcome.add_done_callback(partial(_end_of_future, after))
        else:
            _run(after, _result_in(outcome), None)


def _end_of_future(after: AfterSend | None, future: Future[Any]) -> None:
    error = future.exception()
    _run(after, None if error else _result_in(future.result()), error)


def _result_in(outcome: object) -> SendResult | None:
    result = outcome.result if isinstance(outcome, Transaction) else outcome
    return result if isinstance(result, SendResult) else None


class HandlerHook:
    def __init__(self, hook: AroundHandler, group: str) -> None:
        self._hook, self._group = hook, group
        self._blocks: dict[MessageView, AfterHandling | None] = {}
        self._outcomes: dict[MessageView, Outcome] = {}
        """Of the messages that were settled inside their blocks."""
        self.covers_blocks = True
        """False once there is a handler, whose messages would otherwise pass the hook twice."""

    def begin(self, messages: Sequence[MessageView]) -> AfterHandling:
        return partial(_run, _run(self._hook, Handling(self._group, messages)))

    def enter_block(self, message: MessageView) -> None:
        if self.covers_blocks and message not in self._blocks:
            self._blocks[message] = self.begin([message])

    def note_settled(self, messages: Sequence[MessageView], outcome: Outcome) -> None:
        for message in messages:
            if message in self._blocks:
                self._outcomes.setdefault(message, outcome)

    def exit_block(self, message: MessageView, error: BaseException | None) -> None:
        _run(self._blocks.pop(message, None), self._outcomes.pop(message, Outcome.ACK), error)
