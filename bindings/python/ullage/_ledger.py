"""The messages that loops have taken and nobody has settled.

The ledger merges their acknowledgements into few calls, and notices those that are dropped.

It takes no lock, since signal handlers and the garbage collector call it at any point. Each step
is one operation on a dict or a set, and the library counts a token once however often it is sent.
"""

from __future__ import annotations

import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_size_t
from functools import partial
from itertools import repeat
from queue import SimpleQueue
from weakref import WeakSet, ref

from ._client import log
from ._constants import ErrorCode, Outcome
from ._errors import failure
from ._message import Message
from ._native import Owned, lib
from ._system import after_fork
from ._waiting import start_thread

_MERGE_SECONDS = 0.002
_WARN_AGAIN_SECONDS = 10.0
_ADVICE = """A loop acknowledges nothing by itself. Write:

    for message in consumer:
        with message:  # Acknowledges when the block ends, and retries if it raises.
            handle(message)

or keep each message until you call its ack(), retry(), dead_letter() or release()."""


def settle_quietly(handle: Owned, tokens: Iterable[int], outcome: Outcome) -> int:
    """Returns how many counted. That is none in a forked child, which must settle nothing."""
    packed, settled = array("Q", tokens), c_size_t()
    if packed:
        lib.consumer_settle(handle, *packed.buffer_info(), outcome, 0, byref(settled), None)
    return settled.value


class Ledger:
    def __init__(self, handle: Owned) -> None:
        self.unsettled: dict[int, ref[Message]] = {}
        """By token."""
        self.latest = 0
        """The token that a loop yielded last."""
        self.has_dropped = False
        self.epoch = 0
        """It grows whenever tokens may have become void."""
        self.acks: set[int] = set()
        """The tokens that the next flush acknowledges."""
        self._handle = handle
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._has_thread = self._has_ended = False
        self._may_be_forgetful = True
        self._warn_at = 0.0
        _ledgers.add(self)

    def start(self) -> None:
        if not self._has_thread:
            start_thread("ullage-acks", self._flush_until_ended)
            self._has_thread = True

    def end(self) -> None:
        self._has_ended = True
        self.doubt()
        self.unsettled.clear()
        self._wake_ups.put(None)

    def watch(self, tokens: Sequence[int], messages: list[Message]) -> None:
        # Unlike `__del__`, this runs no code for a settled message, and so swallows no Ctrl-C.
        watches = map(ref, messages, repeat(partial(self._reclaim, tokens)))
        self.unsettled.update(zip(tokens, watches))

    def acknowledge(self, token: int, epoch: int) -> bool:
        """Queues the acknowledgement, unless only the library can tell whether it counts."""
        if epoch != self.epoch or self.unsettled.pop(token, None) is None:
            return False
        self.acks.add(token)
        if not self.unsettled:
            self.flush()  # There is nothing left to merge it with.
        elif self._wake_ups.empty():
            self._wake_ups.put(None)
        return True

    def forget(self, tokens: Iterable[int], outcome: Outcome) -> None:
        """For messages that the caller settles itself, after the queued ones."""
        self.flush()
        for token in tokens:
            self.unsettled.pop(token, None)
        if outcome == Outcome.ACK:
            self._may_be_forgetful = False

    def doubt(self) -> None:
        """Has the library judge each acknowledgement of a message that was taken before now."""
        self.epoch += 1
        self.flush()

    def flush(self) -> None:
        if self.acks:
            # They stay in the set until they are sent, so that Ctrl-C loses none.
            tokens = list(self.acks)
            settle_quietly(self._handle, tokens, Outcome.ACK)
            self.acks.difference_update(tokens)
            self._may_be_forgetful = False

    def _flush_until_ended(self) -> None:
        """A loop may be slow to come back, or never do so, and nothing must wait for it."""
        while not self._has_ended:
            self._wake_ups.get()
            self.flush()
            time.sleep(_MERGE_SECONDS)
        self._wake_ups.put(None)  # Two loops that begin together may each have started a thread.

    def release(self, tokens: Iterable[int]) -> int:
        """Releases those that are unsettled, and returns how many counted."""
        self.flush()
        pop = self.unsettled.pop
        own = [token for token in tokens if pop(token, None) is not None]
        return settle_quietly(self._handle, own, Outcome.RELEASE)

    def held(self) -> dict[int, Message]:
        watched = self.unsettled.copy().items()
        return {token: message for token, watch in watched if (message := watch()) is not None}

    def release_stuck_blocks(self, is_stuck: Callable[[int, object], bool]) -> None:
        """Releases the messages whose `with` block cannot end while the caller waits."""
        blocks = ((token, message._block) for token, message in self.held().items())
        self.release([token for token, block in blocks if block and is_stuck(*block)])

    def release_latest(self) -> None:
        """An exception has left a loop, whose variable may hold a message that nobody will settle."""
        message = self.held().get(token := self.latest)
        if message and not message._block:
            self.release([token])

    def _reclaim(self, batch: Sequence[int], watch: ref[Message]) -> None:
        dropped = [token for token in batch if self.unsettled.get(token) is watch]
        # Dropping one that has timed out, or whose queue has gone, is no mistake.
        if self.release(dropped):
            self.has_dropped = True
            # The loop may have ended, or its `StateError` may be caught and ignored.
            if time.monotonic() >= self._warn_at:
                self._warn_at = time.monotonic() + _WARN_AGAIN_SECONDS
                log.warning("a message was dropped unsettled, and comes again. %s", _ADVICE)

    def raise_if_dropped(self) -> None:
        if self.has_dropped:
            self.has_dropped = False
            text = f"a message was dropped unsettled, and will be delivered again. {_ADVICE}"
            raise failure(ErrorCode.INVALID_STATE, text)

    def warn_if_forgetful(self) -> None:
        """For a loop that has waited in vain, perhaps behind messages that it will never settle.

        They are not dropped while a list or the loop's variable holds them. That is legal, so this
        only warns: once, and only a program that has yet to acknowledge anything.
        """
        if self._may_be_forgetful and (held := self.held()):
            self._may_be_forgetful = False
            if not any(message._block for message in held.values()):
                log.warning("a loop is waiting with %d messages unsettled. %s", len(held), _ADVICE)


def _doubt_all() -> None:
    """A forked child's acknowledgements must reach the library, which refuses them."""
    for ledger in _ledgers:
        ledger.epoch += 1


_ledgers: WeakSet[Ledger] = WeakSet()
after_fork(_doubt_all)
