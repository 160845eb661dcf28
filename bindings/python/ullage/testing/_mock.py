"""The mock cluster."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from ctypes import byref, c_int64, c_uint64, sizeof
from typing import TYPE_CHECKING, Any

from .._abi import MockOptions
from .._constants import ErrorCode
from .._errors import failure
from .._native import call, create, decode, fetch, lib
from .._queue import Queue, scope_arguments
from .._values import Duration, integer, milliseconds, text
from .._view import MessageView, views_of_batch

if TYPE_CHECKING:
    from typing_extensions import Self


class MockCluster:
    """Name servers and brokers in memory, on 127.0.0.1.

    `slaves` is for each broker, and `version` is 4 or 5. `delay_levels` are the delays of retries
    and delayed messages: higher levels take the last, and the default is a broker's. `port` is
    the first name server's, by default any free one. With `proxy`, clients go through a node of
    that name.

    Nodes are named name-server-1, broker-a, broker-a-slave, broker-b and so on. A request is
    named by its RocketMQ code: 310 a send, 11 a pull, 15 a commit, 34 a heartbeat, 105 a route.
    """

    name_servers: str
    """The value for a client's `name_servers` option."""

    def __init__(
        self,
        *,
        brokers: int = 1,
        slaves: int = 0,
        name_servers: int = 1,
        version: int = 5,
        delay_levels: Iterable[Duration] = (),
        retention_bytes: int = 256 << 20,
        port: int = 0,
        proxy: bool = False,
    ) -> None:
        levels = [milliseconds(level, "a delay level") for level in delay_levels]
        options = MockOptions(
            struct_size=sizeof(MockOptions),
            delay_levels_ms=(c_int64 * len(levels))(*levels),
            delay_level_count=len(levels),
            retention_bytes=integer(retention_bytes, "retention_bytes", 1, 2**63 - 1),
            port=integer(port, "port"),
            name_servers=integer(name_servers, "name_servers", low=1),
            brokers=integer(brokers, "brokers", low=1),
            slaves=integer(slaves, "slaves"),
            version=integer(version, "version", low=1),
            proxies=proxy is True,
        )
        # Only freeing stops the cluster, so `close` must wait for calls on other threads.
        self._lock = threading.RLock()
        self._handle = create(lib.mock_new, lib.mock_free, byref(options))
        self.name_servers = decode(lib.mock_name_servers(self._handle))

    def _call(self, function: Any, *arguments: object) -> None:
        with self._lock:
            self._check_open()
            call(function, self._handle, *arguments)

    def _check_open(self) -> None:
        if not self._handle:
            raise failure(ErrorCode.CLOSED, "the mock cluster is closed")

    def create_topic(self, topic: str, queues: int = 4) -> None:
        """Creates or resizes a topic, with `queues` queues on every broker."""
        self._call(lib.mock_create_topic, text(topic, "topic"), integer(queues, "queues"))

    def delete_topic(self, topic: str) -> None:
        """Deletes a topic with its messages and offsets."""
        self._call(lib.mock_delete_topic, text(topic, "topic"))

    def stop_node(self, node: str) -> None:
        """Ends a node as a crash would. A broker keeps its messages and offsets."""
        self._call(lib.mock_stop_node, text(node, "node"))

    def freeze_node(self, node: str) -> None:
        """Makes a node answer nothing, while its connections stay open."""
        self._call(lib.mock_freeze_node, text(node, "node"))

    def start_node(self, node: str) -> None:
        """Brings back a stopped or frozen node, at the same address."""
        self._call(lib.mock_start_node, text(node, "node"))

    def cut_connections(self, node: str) -> None:
        """Closes every connection to a node, which goes on running."""
        self._call(lib.mock_cut_connections, text(node, "node"))

    def fail_next(
        self, node: str, request: int, response: int, *, count: int = 1, remark: str = ""
    ) -> None:
        """Answers the node's next `count` requests of a code with the code `response`."""
        reply = integer(response, "response"), text(remark, "remark")
        self._call(lib.mock_fail_next, *_requests(node, request, count), *reply)

    def delay_next(self, node: str, request: int, delay: Duration, *, count: int = 1) -> None:
        """Runs the node's next `count` requests of a code, and holds back each reply."""
        delay_ms = milliseconds(delay, "delay")
        self._call(lib.mock_delay_next, *_requests(node, request, count), delay_ms)

    def clear_faults(self) -> None:
        """Cancels the failures and delays that still wait for a request."""
        self._call(lib.mock_clear_faults)

    def check_transactions(self) -> None:
        """Has brokers check their open transactions now. By themselves they do so every 30 s."""
        self._call(lib.mock_check_transactions)

    def message_count(self, topic: str) -> int:
        """How many messages a topic has. It may be a group's %DLQ% or %RETRY% topic."""
        count = c_uint64()
        self._call(lib.mock_message_count, text(topic, "topic"), byref(count))
        return count.value

    def sent(self, topic: str) -> list[MessageView]:
        """Those messages, in the order in which they were stored."""
        with self._lock:
            self._check_open()
            arguments = self._handle, text(topic, "topic")
            return fetch(views_of_batch, lib.mock_sent, lib.batch_free, *arguments)

    def committed_offset(self, group: str, queue: Queue) -> int | None:
        """The offset that a group has committed on a queue, if any."""
        offset = c_int64()
        arguments = text(group, "group"), *scope_arguments(queue), byref(offset)
        self._call(lib.mock_committed_offset, *arguments)
        return None if offset.value < 0 else offset.value

    def close(self) -> None:
        """Stops the cluster."""
        with self._lock:
            self._handle.free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _requests(node: str, request: int, count: int) -> tuple[bytes, int, int]:
    return text(node, "node"), integer(request, "request"), integer(count, "count", high=2**32 - 1)
