"""Where asyncio's tasks wait for room in the send buffer."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from ._awaiting import in_reserved_thread
from ._constants import ErrorCode
from ._errors import BufferFullError, failure

if TYPE_CHECKING:
    import asyncio

# A body is copied and compressed on its sender's thread. This much takes about a millisecond.
_INLINE_MAX_BYTES = 32 << 10
_RETRY_SECONDS = 0.002
_SLICE_MS = 200


class Line:
    """Lets the sends of each event loop into the buffer in order, which sharding keys rely on."""

    def __init__(self) -> None:
        self._lanes: WeakValueDictionary[object, _Lane] = WeakValueDictionary()
        """Of each event loop. Its senders and callbacks keep a lane alive."""

    async def enter(self, enqueue: Callable[[int], None], size: int, wait_ms: int) -> None:
        """`enqueue` takes the milliseconds that it may block for."""
        import asyncio

        loop, is_small = asyncio.get_running_loop(), size <= _INLINE_MAX_BYTES
        lane = self._lanes.get(loop)
        if is_small and not (lane and lane.sends):
            try:
                return enqueue(0)
            except BufferFullError:
                pass
        if lane is None:
            lane = self._lanes[loop] = _Lane(loop)
        await lane.enter(enqueue, is_small, wait_ms)


class _Send(NamedTuple):
    enqueue: Callable[[int], None]
    is_small: bool
    deadline: float
    """By its lane's `_refused_seconds`."""
    outcome: asyncio.Future[BaseException | None]


class _Lane:
    """The sends of one event loop. Callbacks move them on, since a task can be cancelled."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.sends: OrderedDict[_Send, None] = OrderedDict()
        self._refused_since: float | None = None
        self._refused_earlier = 0.0

    async def enter(self, enqueue: Callable[[int], None], is_small: bool, wait_ms: int) -> None:
        import asyncio

        deadline = self._refused_seconds() + wait_ms / 1000
        send = _Send(enqueue, is_small, deadline, self._loop.create_future())
        self.sends[send] = None
        if len(self.sends) == 1:
            self._admit()
        try:
            while not send.outcome.done():
                left = self._seconds_left(send)
                if not left and self._refused_since is not None and send is not self._head():
                    why = f"{len(self.sends) - 1} other sends are waiting to enter the send buffer"
                    raise failure(ErrorCode.BUFFER_FULL, why, retriable=True)
                await asyncio.wait([send.outcome], timeout=max(left, _RETRY_SECONDS))
        finally:
            # The head keeps its place until its attempt is over, so that no send overtakes it.
            if send.outcome.cancel() and send is not self._head():
                del self.sends[send]
        if error := send.outcome.result():
            raise error

    def _head(self) -> _Send:
        return next(iter(self.sends))

    def _refused_seconds(self) -> float:
        """A clock that runs only while the buffer refuses the head."""
        since = self._refused_since
        return self._refused_earlier + (0 if since is None else monotonic() - since)

    def _seconds_left(self, send: _Send) -> float:
        return max(0.0, send.deadline - self._refused_seconds())

    def _admit(self) -> None:
        """Enqueues sends until one is refused or needs a thread."""
        while self.sends:
            send, error = self._head(), None
            try:
                if send.outcome.cancelled():
                    pass
                elif send.is_small:
                    send.enqueue(0)
                else:
                    return self._attempt_in_thread(send)
            except BaseException as raised:  # noqa: BLE001 (its sender raises it)
                error = raised
            if not self._end_attempt(error):
                return

    def _attempt_in_thread(self, send: _Send) -> None:
        def go_on(attempt: asyncio.Future[None]) -> None:
            if self._end_attempt(attempt.exception()):
                self._admit()

        # The first attempt learns whether there is room. Slices let a cancelled send stop soon.
        left_ms = 0 if self._refused_since is None else int(self._seconds_left(send) * 1000)
        in_reserved_thread("enqueue", send.enqueue, min(left_ms, _SLICE_MS)).add_done_callback(
            go_on
        )

    def _end_attempt(self, error: BaseException | None) -> bool:
        """Returns whether the head has left. If not, it will be tried again."""
        send = self._head()
        if isinstance(error, BufferFullError) and self._seconds_left(send):
            if self._refused_since is None:
                self._refused_since = monotonic()
            self._loop.call_later(_RETRY_SECONDS, self._admit)
            return False
        self._refused_earlier, self._refused_since = self._refused_seconds(), None
        del self.sends[send]
        if not send.outcome.cancelled():
            send.outcome.set_result(error)
        return True
