"""Lets any event loop watch a readiness descriptor."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from ._waiting import start_thread

if TYPE_CHECKING:
    import asyncio


class Watch:
    """While it is started, calls `callback` on the running loop whenever `watched` is readable."""

    def __init__(self, watched: int, callback: Callable[[], object]) -> None:
        import asyncio
        import socket

        self._loop = asyncio.get_running_loop()
        # An event loop keeps one reader for each descriptor, and others may be watching this one.
        self._descriptor = socket.dup(watched)
        self._callback = callback
        self._helper: asyncio.AbstractEventLoop | None = None
        """Watches in place of a loop that cannot, such as the default one of Windows."""
        self._is_started = False

    def start(self) -> None:
        self._is_started = True
        if self._helper is None:
            with suppress(NotImplementedError):
                return self._loop.add_reader(self._descriptor, self._callback)
            self._helper = _helper_loop(os.getpid())
        helper = self._helper
        helper.call_soon_threadsafe(helper.add_reader, self._descriptor, self._pass_on, helper)

    def stop(self) -> None:
        was_started, self._is_started = self._is_started, False
        if was_started and self._helper:
            self._helper.call_soon_threadsafe(self._helper.remove_reader, self._descriptor)
        elif was_started:
            self._loop.remove_reader(self._descriptor)

    def close(self) -> None:
        import socket

        self.stop()
        if self._helper:
            self._helper.call_soon_threadsafe(socket.close, self._descriptor)
        else:
            socket.close(self._descriptor)

    def _pass_on(self, helper: asyncio.AbstractEventLoop) -> None:
        """On the helper's thread, which looks away until the callback has had its turn."""
        helper.remove_reader(self._descriptor)
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._take_turn)

    def _take_turn(self) -> None:
        try:
            if self._is_started:
                self._callback()
        finally:
            if self._is_started:
                self.start()


@cache  # One for each process.
def _helper_loop(process: int) -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.SelectorEventLoop()
    start_thread("ullage-watch", loop.run_forever)
    return loop


async def readable(watched: int, timeout: float) -> None:
    """Returns when `watched` is readable, or after `timeout` seconds."""
    import asyncio

    ready = asyncio.Event()
    watch = Watch(watched, ready.set)
    timer = asyncio.get_running_loop().call_later(timeout, ready.set)
    try:
        watch.start()
        await ready.wait()
    finally:
        timer.cancel()
        watch.close()
