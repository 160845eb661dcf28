"""Waits that Ctrl-C can end. Python runs signal handlers on the main thread, between calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from ._system import SIGNALS_END_LOCK_WAITS, after_fork

T = TypeVar("T")

_MAIN_SLICE_MS = 50
_idle_helpers: list[SimpleQueue[Any]] = []
after_fork(_idle_helpers.clear)


def takes_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class Deadline:
    __slots__ = ("_end",)

    def __init__(self, timeout_ms: int) -> None:
        self._end = monotonic() + timeout_ms / 1000

    def seconds_left(self) -> float:
        return max(0.0, self._end - monotonic())

    def slice_ms(self) -> int:
        """How long the next native call may wait."""
        left = int(self.seconds_left() * 1000 + 0.999)
        return min(left, _MAIN_SLICE_MS) if takes_signals() else left


def wait_for_event(event: threading.Event, seconds: float | None = None) -> None:
    if SIGNALS_END_LOCK_WAITS or not takes_signals():
        event.wait(seconds)
        return
    end = None if seconds is None else monotonic() + seconds
    while not event.wait(_MAIN_SLICE_MS / 1000) and (end is None or monotonic() < end):
        pass


def start_thread(name: str, target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def interruptible(function: Callable[..., T], *arguments: object) -> T:
    """Makes a call that cannot be cut into slices. After Ctrl-C it goes on to its own deadline."""
    # Once the interpreter is finalizing, no other thread runs again.
    if sys.is_finalizing() or not takes_signals():
        return function(*arguments)
    if _idle_helpers:
        jobs = _idle_helpers.pop()
    else:
        jobs = SimpleQueue()
        try:
            start_thread("ullage-call", _help, jobs)
        except RuntimeError:  # No thread starts while the interpreter exits.
            return function(*arguments)
    replies: SimpleQueue[tuple[T, BaseException | None]] = SimpleQueue()
    jobs.put((function, arguments, replies))
    slice_seconds = None if SIGNALS_END_LOCK_WAITS else _MAIN_SLICE_MS / 1000
    while True:
        try:
            result, error = replies.get(timeout=slice_seconds)
            break
        except Empty:
            pass
    if error is None:
        return result
    try:
        raise error
    finally:
        del error  # Its traceback holds this frame.


def _help(jobs: SimpleQueue[Any]) -> None:
    while True:
        function, arguments, replies = jobs.get()
        try:
            reply = function(*arguments), None
        except BaseException as error:  # noqa: BLE001 (the caller raises it)
            reply = None, error  # type: ignore[assignment]
        _idle_helpers.append(jobs)
        replies.put(reply)
        del function, arguments, replies, reply
