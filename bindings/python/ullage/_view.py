"""Messages that read their fields from a copy of a packed table."""

from __future__ import annotations

from ctypes import POINTER, c_char, c_void_p, cast, sizeof, string_at
from ipaddress import ip_address
from struct import Struct
from typing import TYPE_CHECKING, Any

from ._abi import BatchRow, Span
from ._native import decode, lib, pack
from ._outgoing import Fields, OutgoingMessage
from ._queue import Queue

if TYPE_CHECKING:
    from typing_extensions import Unpack

ROW_BYTES = sizeof(BatchRow)
# A larger body is copied once, straight from the batch, and other messages do not keep it alive.
PACKED_BODY_MAX_BYTES = 512
_Memory = POINTER(c_char)
# A row's token, its body's address, and its body's span.
_read_head = Struct(f"=Q{BatchRow.body_address.offset - 8}xQII").unpack_from


class Packed:
    """A table, and where its rows of messages start."""

    __slots__ = ("data", "start")

    def __init__(self, data: bytes = b"", start: int = 0) -> None:
        self.data, self.start = data, start

    def unpack(self, batch: c_void_p) -> tuple[list[int], list[bytes]]:
        """Copies a batch, and returns its tokens and bodies."""
        count = lib.batch_count(batch)
        data = self.data = pack(lib.batch_pack, batch, ROW_BYTES, PACKED_BODY_MAX_BYTES)
        rows = memoryview(data)[: count * ROW_BYTES]
        longs, words = rows.cast("Q"), rows.cast("I")
        tokens = longs[BatchRow.token.offset // 8 :: ROW_BYTES // 8].tolist()
        addresses = longs[BatchRow.body_address.offset // 8 :: ROW_BYTES // 8]
        starts = words[BatchRow.body.offset // 4 :: ROW_BYTES // 4]
        sizes = words[BatchRow.body.offset // 4 + 1 :: ROW_BYTES // 4]
        # A pointer's slice costs less than `string_at`.
        base = addresses[0]
        memory: Any = cast(base, _Memory)
        bodies = [
            data[start : start + size] if start else memory[at - base : at - base + size]
            for start, size, at in zip(starts, sizes, addresses)
        ]
        return tokens, bodies

    def adopt_one(self, data: bytes) -> tuple[int, bytes]:
        """`unpack` for the table of one message, whose batch has not been freed."""
        self.data = data
        token, address, start, size = _read_head(data)
        return token, data[start : start + size] if start else string_at(address, size)


def _is_users(name: str) -> bool:
    encoded = name.encode()
    return bool(lib.property_is_users(encoded, len(encoded)))


def _spell_host(host: bytes) -> str:
    address, port = ip_address(host[:-4]), int.from_bytes(host[-4:], "big")
    return f"{address}:{port}" if address.version == 4 else f"[{address}]:{port}"


class MessageView:
    """A message to read: a reader's, a reply, the half message of a check, or a consumer's `Message`.

    Its fields stay readable for as long as you keep it. Text that its sender did not write as
    UTF-8 has U+FFFD in place of the bad bytes.
    """

    __slots__ = ("_index", "_table", "body")

    def __init__(self, table: Packed, index: int, body: bytes) -> None:
        self._table = table
        self._index = index
        self.body = body

    def _row(self) -> BatchRow:
        return BatchRow.from_buffer_copy(
            self._table.data, self._table.start + self._index * ROW_BYTES
        )

    def _bytes(self, span: Span) -> bytes:
        start = span.start
        return self._table.data[start : start + span.size]

    def _text(self, span: Span) -> str:
        return decode(self._bytes(span))

    @property
    def topic(self) -> str:
        """The topic that it was sent to, also when it comes as a retry."""
        return self._text(self._row().topic)

    @property
    def id(self) -> str:
        """The id that its sender gave it. Retries keep it."""
        return self._text(self._row().id)

    @property
    def tags(self) -> str:
        """Its tag, or an empty string."""
        return self._text(self._row().tags)

    @property
    def keys(self) -> list[str]:
        return [key for key in self._text(self._row().keys).split(" ") if key]

    @property
    def properties(self) -> dict[str, str]:
        """A new dict of all its properties, RocketMQ's own included."""
        pairs = (pair.partition("\1") for pair in self._text(self._row().properties).split("\2"))
        return {name: value for name, _, value in pairs if name and value}

    @property
    def user_properties(self) -> dict[str, str]:
        """Those that its sender chose, which can be given to a send."""
        return {name: value for name, value in self.properties.items() if _is_users(name)}

    @property
    def sharding_key(self) -> str:
        """The key that its order was kept by, or an empty string."""
        return self._text(self._row().sharding_key)

    @property
    def queue(self) -> Queue:
        """Where it was read from: for a retry through the broker, the group's retry topic."""
        row = self._row()
        return Queue(self._text(row.queue_topic), self._text(row.broker), row.queue_id)

    @property
    def offset(self) -> int:
        """Its place in that queue."""
        return int(self._row().offset)

    @property
    def attempt(self) -> int:
        """1 at the first delivery, and one more with each retry."""
        return int(self._row().attempt)

    @property
    def flag(self) -> int:
        """The number that its sender gave it."""
        return int(self._row().flag)

    @property
    def born_ms(self) -> int:
        """When it was sent, in Unix milliseconds by the sender's clock."""
        return int(self._row().born_ms)

    @property
    def stored_ms(self) -> int:
        """When it was stored, in Unix milliseconds by the broker's clock."""
        return int(self._row().stored_ms)

    @property
    def born_host(self) -> str:
        """Where the broker saw it come from, as "address:port"."""
        return _spell_host(self._bytes(self._row().born_host))

    @property
    def store_host(self) -> str:
        """The broker that stored it, as "address:port"."""
        return _spell_host(self._bytes(self._row().store_host))

    @property
    def offset_id(self) -> str:
        """The broker's id, which says where this record lies."""
        row = self._row()
        place = row.commit_log_offset.to_bytes(8, "big", signed=True)
        return str((self._bytes(row.store_host) + place).hex().upper())

    @property
    def stored_size(self) -> int:
        """The bytes of its record, in which the body may be compressed."""
        return int(self._row().stored_size)

    def copy_to(self, topic: str, **fields: Unpack[Fields]) -> OutgoingMessage:
        """A new message with this one's body, tag, keys, sharding key, flag and user properties.

        Its id, its delay, and all that makes it a retry, a transaction or a request are left
        behind. `fields` are those of `Producer.send`, and replace what is copied.
        """
        fields.setdefault("flag", self.flag)
        copy, stored = OutgoingMessage(topic, self.body, **fields), self._stored_properties()
        copy._native.copy_of, copy._native.copy_of_size = stored, len(stored)
        return copy

    def _stored_properties(self) -> bytes:
        return self._bytes(self._row().properties)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} id={self.id!r} topic={self.topic!r} tags={self.tags!r} "
            f"attempt={self.attempt} with {len(self.body)} bytes>"
        )


def views_of_batch(batch: c_void_p) -> list[MessageView]:
    """The batch may be empty, or NULL."""
    if not lib.batch_count(batch):
        return []
    table = Packed()
    return [MessageView(table, index, body) for index, body in enumerate(table.unpack(batch)[1])]


def view_of_batch(batch: c_void_p) -> MessageView | None:
    """For a batch of one, or NULL."""
    return next(iter(views_of_batch(batch)), None)


def view_in_results(data: bytes, start: int) -> MessageView:
    view = MessageView(Packed(data, start), 0, b"")
    view.body = view._bytes(view._row().body)
    return view
