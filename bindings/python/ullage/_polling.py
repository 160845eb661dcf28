"""Polls that do not wait, for handlers.

By default a handler's batch is one message, so what a poll costs is paid for each of them.
"""

from __future__ import annotations

from ctypes import (
    PYFUNCTYPE,
    byref,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
    cast,
    create_string_buffer,
)
from typing import Any

from ._constants import Outcome
from ._member import Member
from ._message import Message, Table
from ._native import lib, read_error
from ._view import PACKED_BODY_MAX_BYTES, ROW_BYTES

_BUFFER_BYTES = 4096
_NO_WAIT = c_int64(0)
# More would keep an event loop from its other work for too long.
SEVERAL_MAX = 64


def _bare(function: Any, result: Any) -> Any:
    """The function keeps the GIL and converts nothing, so each argument must have its C type."""
    return PYFUNCTYPE(result)(cast(function, c_void_p).value or 0)


_poll = _bare(lib.consumer_poll, c_int32)
_poll_several = _bare(lib.consumer_poll_several, c_int32)
_count = _bare(lib.batch_count, c_size_t)
_pack = _bare(lib.batch_pack, c_int32)
_free = _bare(lib.batch_free, None)


class Poller:
    """For one thread. It keeps the GIL, since to pass that on costs more than a message does."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._consumer = member.handle._as_parameter_
        self._sizes, self._batch_count = (c_size_t * SEVERAL_MAX)(), c_size_t()
        self._several = c_size_t(SEVERAL_MAX), self._sizes, byref(self._batch_count)
        self._buffer: Any = create_string_buffer(_BUFFER_BYTES)
        self._size = c_size_t()
        self._packing = (
            *(c_size_t(ROW_BYTES), c_size_t(PACKED_BODY_MAX_BYTES)),
            *(self._buffer, c_size_t(_BUFFER_BYTES), byref(self._size), None),
        )

    def take(self, table: Table) -> list[Message]:
        """Fills the table with the next batch, if one is ready."""
        return self._fill(table, _poll, (_NO_WAIT,))

    def take_several(self, table: Table) -> tuple[list[Message], list[int]]:
        """Fills the table with the batches that are ready, and also returns their sizes."""
        messages = self._fill(table, _poll_several, self._several)
        return messages, self._sizes[: self._batch_count.value]

    def _fill(self, table: Table, poll: Any, arguments: tuple[object, ...]) -> list[Message]:
        batch, error = c_void_p(), c_void_p()
        try:
            if poll(self._consumer, *arguments, byref(batch), byref(error)):
                raise read_error(error)
            if not batch:
                return []
            # With many properties even one message does not fit the buffer.
            if _count(batch) > 1 or _pack(batch, *self._packing):
                return table.fill(batch)
            token, body = table.adopt_one(self._buffer[: self._size.value])
            table.tokens = [token]
            return [Message(table, 0, body)]
        except BaseException:
            if batch:
                handle = self._member.handle
                lib.consumer_settle_batch(handle, batch, Outcome.RELEASE, 0, None, None)
            lib.error_free(error)
            raise
        finally:
            _free(batch)
