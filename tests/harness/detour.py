"""Gives clients another address for a broker, without touching the cluster."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from .cluster import Cluster


class Detour:
    """Clients that use `name_servers` reach the broker with a delay, or if that is None not at all."""

    def __init__(self, cluster: Cluster, broker: str, delay_s: float | None) -> None:
        self._sockets = ExitStack()
        real = cluster.node(broker).address
        self.address = self._relay(real, lambda data: data, delay_s)
        # Routes keep their lengths, so no frame needs to be parsed.
        old, new = real.encode(), self.address.encode()
        assert len(old) == len(new)
        name_server = cluster.node("name-server-1").address
        self.name_servers = self._relay(name_server, lambda data: data.replace(old, new), 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.close()

    def _own(self, link: socket.socket) -> socket.socket:
        self._sockets.enter_context(link)
        self._sockets.callback(_shut, link)
        return link

    def _relay(self, to: str, edit: Callable[[bytes], bytes], delay_s: float | None) -> str:
        listener = self._own(socket.socket())
        listener.bind(("127.0.0.1", 0))

        def accept(delay_s: float) -> None:
            with suppress(OSError):
                while True:
                    client = self._own(listener.accept()[0])
                    server = self._own(socket.create_connection(("127.0.0.1", _port(to))))
                    for way in (client, server, bytes, 0), (server, client, edit, delay_s):
                        threading.Thread(target=_copy, args=way, daemon=True).start()

        if delay_s is not None:
            listener.listen()
            threading.Thread(target=accept, args=[delay_s], daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


def _copy(
    source: socket.socket, sink: socket.socket, edit: Callable[[bytes], bytes], delay_s: float
) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            time.sleep(delay_s)
            sink.sendall(edit(data))
    _shut(sink)


def _shut(link: socket.socket) -> None:
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
