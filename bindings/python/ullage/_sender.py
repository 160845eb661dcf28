"""The state behind a `Producer` in one process."""

from __future__ import annotations

import threading

from ._events import Listener, serve_notices
from ._futures import Futures
from ._native import Owned, call, create, lib
from ._transactions import Checker, poll_check, serve_checks
from ._values import Duration, milliseconds
from ._waiting import Deadline, start_thread

_LAST_EVENTS_SECONDS = 1.0


class Sender:
    def __init__(self, config: Owned, on_event: Listener, checker: Checker | None) -> None:
        self.handle = handle = create(lib.producer_new, lib.producer_free, config)
        self.futures = Futures(handle)
        try:
            notices = lib.producer_poll_event, handle, on_event
            self._threads = [start_thread("ullage-events", serve_notices, *notices)]
            if checker:
                poll_check(handle, 0)  # From here on it has a checker, and may send transactions.
                self._threads.append(start_thread("ullage-checks", serve_checks, handle, checker))
        except BaseException:
            # The thread of the results holds the producer until that has closed.
            call(lib.producer_close, handle, 0)
            raise

    def close(self, timeout: Duration) -> None:
        timeout_ms = milliseconds(timeout, "timeout")
        deadline = Deadline(timeout_ms)
        try:
            call(lib.producer_close, self.handle, timeout_ms)
        finally:
            self.futures.join(deadline)
            for thread in self._threads:
                if thread.ident != threading.get_ident():
                    thread.join(_LAST_EVENTS_SECONDS)
