"""Where asyncio's tasks wait for room in the send buffer."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._awaiting import in_thread
from ._constants import ErrorCode
from ._errors import BufferFullError, failure
from ._waiting import Deadline

if TYPE_CHECKING:
    import asyncio

# A body is copied and compressed on its sender's thread. This much takes about a millisecond.
_INLINE_MAX_BYTES = 32 << 10
_RETRY_SECONDS = 0.002
_SLICE_MS = 200


class Line:
    """Lets the sends of each event loop into the buffer in order, which sharding keys rely on."""

    def __init__(self) -> None:
        self._turns: dict[object, OrderedDict[asyncio.Future[None], None]] = {}
        """Of each event loop that has some."""

    async def enter(self, enqueue: Callable[[int], None], size: int, wait_ms: int) -> None:
        """`enqueue` takes the milliseconds that it may block for."""
        import asyncio

        loop, is_small = asyncio.get_running_loop(), size <= _INLINE_MAX_BYTES
        if is_small and loop not in self._turns:
            try:
                return enqueue(0)
            except BufferFullError:
                pass
        deadline, turn = Deadline(wait_ms), loop.create_future()
        turns = self._turns.setdefault(loop, OrderedDict())
        turns[turn] = None
        try:
            if len(turns) > 1:
                await asyncio.wait([turn], timeout=deadline.seconds_left())
                if not turn.done():
                    why = f"{len(turns) - 1} other sends are waiting to enter the send buffer"
                    raise failure(ErrorCode.BUFFER_FULL, why, retriable=True)
            await _enqueue_by(deadline, enqueue, is_small)
        finally:
            del turns[turn]
            if not turns:
                del self._turns[loop]
            elif not (first := next(iter(turns))).done():
                first.set_result(None)


async def _enqueue_by(deadline: Deadline, enqueue: Callable[[int], None], is_small: bool) -> None:
    import asyncio

    while True:
        try:
            if is_small:
                return enqueue(0)
            # In slices, so that a send which is cancelled soon stops trying.
            return await in_thread(enqueue, min(int(deadline.seconds_left() * 1000), _SLICE_MS))
        except BufferFullError:
            if not deadline.seconds_left():
                raise
        await asyncio.sleep(_RETRY_SECONDS)
