"""How many threads work for a handler.

Every thread that wants the GIL slows all others down, so a crew grows only while its handlers leave
the GIL free. When the last free worker enters the handler, it tells the process's one recruiter. That
needs the GIL to look, and by then a handler that did not wait for anything has returned.

A worker that has computed for a whole turn rests, and its crew joins the recruiter's line. So of many
consumers with backlogs, few compete for the GIL at a time.

Nothing here takes a lock, which a fork could leave held. Each step is one operation on a set or a list.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from ._client import log
from ._waiting import start_thread

_RETIRE_AFTER_SECONDS = 10.0


class Worker(SimpleQueue):  # type: ignore[type-arg]
    """One thread's place in its crew. It is woken with a queue to answer on, or None to end."""


class Crew:
    """Keeps a worker free for the next batch. The library's `concurrency` bounds the others."""

    def __init__(self, work: Callable[[Crew, Worker], None]) -> None:
        """`work` runs on each thread, and must end with `leave`."""
        self._work = work
        self._recruiter = _recruiter()
        self._awake: set[Worker] = set()
        self._free: set[Worker] = set()
        """Awake, and outside the handler."""
        self._resting: list[Worker] = []
        """The latest is woken first, so that those whom nobody needs reach their time."""
        self._has_asked = self._is_disbanded = False

    def add_worker(self) -> None:
        """Returns once it has had the GIL. Raises `RuntimeError` if no thread can be started."""
        try:
            worker, is_new = self._resting.pop(), False
        except IndexError:
            worker, is_new = Worker(), True
        self._count_in(worker)
        if is_new:
            try:
                start_thread("ullage-worker", self._work, self, worker)
            except BaseException:
                self._count_out(worker)
                raise
        else:
            answer: SimpleQueue[None] = SimpleQueue()
            worker.put(answer)
            answer.get()

    def _count_in(self, worker: Worker) -> None:
        self._awake.add(worker)
        self._free.add(worker)

    def _count_out(self, worker: Worker) -> None:
        self._free.discard(worker)
        self._awake.discard(worker)

    def enter_handler(self, worker: Worker) -> None:
        self._free.discard(worker)
        self._ask_if_short()

    def exit_handler(self, worker: Worker) -> None:
        self._free.add(worker)

    def _ask_if_short(self) -> None:
        if not (self._has_asked or self._free):
            self._has_asked = True
            self._recruiter.requests.put(self)

    def reinforce(self) -> None:
        self._has_asked = False
        if not (self._free or self._is_disbanded):
            try:
                self.add_worker()
            except (RuntimeError, MemoryError) as error:
                log.debug("going on with the worker threads that there are: %s", error)

    def end_turn(self, worker: Worker, has_run_dry: bool) -> bool:
        """Returns whether the worker is to go on, perhaps after a rest."""
        self._count_out(worker)
        if has_run_dry and not self._free:
            self._count_in(worker)
            return True
        self._resting.append(worker)
        self._ask_if_short()
        return self._rest(worker)

    def _rest(self, worker: Worker) -> bool:
        try:
            answer = worker.get(timeout=0 if self._is_disbanded else _RETIRE_AFTER_SECONDS)
        except Empty:
            if self._stop_resting(worker):
                # The last one stays, since there may be no thread to replace it.
                if self._awake or self._is_disbanded:
                    return False
                self._count_in(worker)
                return True
            answer = worker.get()
        if answer:
            answer.put(None)
        return bool(answer)

    def _stop_resting(self, worker: Worker) -> bool:
        """Returns False if it is being woken just now."""
        with suppress(ValueError):
            self._resting.remove(worker)
            return True
        return False

    def leave(self, worker: Worker) -> None:
        self._count_out(worker)
        if not self._is_disbanded:
            self._ask_if_short()

    def disband(self) -> None:
        """The consumer has stopped."""
        self._is_disbanded = True
        with suppress(IndexError):
            while True:
                self._resting.pop().put(None)


class _Recruiter:
    """Its thread ends with the last crew."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[Crew | None] = SimpleQueue()
        start_thread("ullage-recruiter", _recruit, self.requests)
        # Handlers go on while their consumer is closed at exit.
        weakref.finalize(self, self.requests.put, None).atexit = False


_recruiters: weakref.WeakValueDictionary[int, _Recruiter] = weakref.WeakValueDictionary()


def _recruiter() -> _Recruiter:
    """A forked child has none of its parent's threads."""
    process = os.getpid()
    return _recruiters.get(process) or _recruiters.setdefault(process, _Recruiter())


def _recruit(requests: SimpleQueue[Crew | None]) -> None:
    while crew := requests.get():
        crew.reinforce()
        del crew  # It holds the consumer.
