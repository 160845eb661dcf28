"""Relays between clients and servers, which can be cut, half-opened or delayed.

Clients live at sites, and each site has its own link to each server. A client is given its site's
relays as name servers, and these put the site's relays in place of the brokers in each route. So
one member can be cut off alone, and the cluster needs no setting.
"""

import asyncio
import re
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self, cast

_ADDRESS = re.compile(rb"127\.0\.0\.1:(\d+)")
_NUMBER = struct.Struct(">I")


@dataclass
class _Link:
    """From one site to one server."""

    listener: socket.socket
    fault: str | None = None
    delay_s: float = 0
    clients: set["_End"] = field(default_factory=set)


class _End(asyncio.Protocol):
    """One socket of a relayed connection. What it receives, `other` sends."""

    def __init__(self, link: _Link, rewrite: Callable[[bytes], bytes] | None = None) -> None:
        self.link = link
        self.other: _End | None = None
        self.transport: asyncio.Transport | None = None
        self._rewrite = rewrite
        self._partial = b""
        # What is on its way to this socket, with the time at which it arrives. None is the close.
        self._travelling: deque[tuple[float, bytes | None]] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._deliver()

    def data_received(self, data: bytes) -> None:
        if self.other:
            self.other.send(self._whole_frames(data))
        elif self.link.fault != "half-open":
            # What a host answers on a connection that it has forgotten.
            self.reset()

    def connection_lost(self, exc: Exception | None) -> None:
        self.link.clients.discard(self)
        if self.other:
            self.other.send(None)
            self.other = None

    def send(self, data: bytes | None) -> None:
        self._travelling.append((asyncio.get_running_loop().time() + self.link.delay_s, data))
        if len(self._travelling) == 1:
            self._deliver()

    def reset(self) -> None:
        if self.transport and not self.transport.is_closing():
            abortive = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, abortive
            )
            self.transport.abort()

    def drop_other(self) -> None:
        """Ends the other half of the connection, and tells this one nothing."""
        self._travelling.clear()
        if other := self.other:
            self.other = other.other = None
            other.reset()

    def _deliver(self) -> None:
        loop = asyncio.get_running_loop()
        while self.transport and self._travelling:
            due, data = self._travelling[0]
            if due > loop.time():
                loop.call_at(due, self._deliver)
                return
            self._travelling.popleft()
            if data is None:
                self.transport.close()
            elif not self.transport.is_closing():
                self.transport.write(data)

    def _whole_frames(self, data: bytes) -> bytes:
        if not self._rewrite:
            return data
        self._partial += data
        frames = b""
        while len(self._partial) >= 8:
            length, header = struct.unpack_from(">II", self._partial)
            if len(self._partial) < 4 + length:
                break
            body_at = 8 + (header & 0xFFFFFF)
            frame = self._partial[4:body_at] + self._rewrite(self._partial[body_at : 4 + length])
            frames += _NUMBER.pack(len(frame)) + frame
            self._partial = self._partial[4 + length :]
        return frames


class Links:
    """The relays of all sites, on one thread. Servers are known by their ports on loopback."""

    def __init__(self, name_server_ports: Iterable[int]) -> None:
        self._name_server_ports = list(name_server_ports)
        self._links: dict[tuple[str, int], _Link] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="links")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def name_servers(self, site: str) -> str:
        async def addresses() -> str:
            return ";".join(self._address(site, port) for port in self._name_server_ports)

        return asyncio.run_coroutine_threadsafe(addresses(), self._loop).result()

    def set(
        self, sites: Iterable[str], ports: Iterable[int], fault: str | None, delay_ms: int = 0
    ) -> None:
        """`fault` is `cut`, `half-open`, `delay`, or None for the cure."""

        async def change(link_ports: list[int]) -> None:
            for link in [self._link(site, port) for site in sites for port in link_ports]:
                link.fault, link.delay_s = fault, delay_ms / 1000
                for client in list(link.clients):
                    _apply_fault(client)

        asyncio.run_coroutine_threadsafe(change(list(ports)), self._loop).result()

    def _address(self, site: str, port: int) -> str:
        return f"127.0.0.1:{self._link(site, port).listener.getsockname()[1]}"

    def _link(self, site: str, port: int) -> _Link:
        if (site, port) not in self._links:
            link = self._links[site, port] = _Link(socket.create_server(("127.0.0.1", 0)))
            link.listener.setblocking(False)
            self._tasks.add(self._loop.create_task(self._serve(link, site, port)))
        return self._links[site, port]

    async def _serve(self, link: _Link, site: str, port: int) -> None:
        def rewrite(body: bytes) -> bytes:
            return _ADDRESS.sub(lambda found: self._address(site, int(found[1])).encode(), body)

        while True:
            accepted, _ = await self._loop.sock_accept(link.listener)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connected = self._loop.create_task(self._connect(link, accepted, port, rewrite))
            self._tasks.add(connected)
            connected.add_done_callback(self._tasks.discard)

    async def _connect(
        self, link: _Link, accepted: socket.socket, port: int, rewrite: Callable[[bytes], bytes]
    ) -> None:
        client = _End(link)
        server = _End(link, rewrite if port in self._name_server_ports else None)
        if link.fault not in ("cut", "half-open"):
            client.other, server.other = server, client
            with suppress(OSError):
                await self._loop.create_connection(lambda: server, "127.0.0.1", port)
        link.clients.add(client)
        await self._loop.connect_accepted_socket(lambda: client, accepted)
        if not server.transport and link.fault != "half-open":
            client.reset()
        _apply_fault(client)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for link in self._links.values():
            link.listener.close()
            link.fault = "cut"
            for client in list(link.clients):
                _apply_fault(client)
        # Sockets close in the loop's next turn.
        await asyncio.sleep(0)


def _apply_fault(client: _End) -> None:
    if client.link.fault in ("cut", "half-open") and client.transport:
        client.drop_other()
        if client.link.fault == "cut":
            client.reset()
