"""The relays of the fault run do to a connection what the schedule says."""

import socket
import struct
import time
from contextlib import ExitStack

import pytest

from soak.links import Links


class Rig:
    def __init__(self, stack):
        self._stack = stack
        self.name_server, self.broker = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
        )
        self.links = stack.enter_context(Links([self.name_server.getsockname()[1]]))
        self.port = self.broker.getsockname()[1]

    def dial(self, address):
        port = int(address.rpartition(":")[2])
        return self._stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))

    def accept(self, listener):
        listener.settimeout(60)
        accepted = self._stack.enter_context(listener.accept()[0])
        accepted.settimeout(60)
        return accepted

    def route(self, site):
        """The broker's address, as a client at the site learns it."""
        client = self.dial(self.links.name_servers(site))
        frame = struct.pack(">I", 2) + b"{}" + b"127.0.0.1:%d" % self.port
        self.accept(self.name_server).sendall(struct.pack(">I", len(frame)) + frame)
        (length,) = struct.unpack(">I", client.recv(4))
        return client.recv(length)[6:].decode()

    def connect(self, site):
        ends = self.dial(self.route(site)), self.accept(self.broker)
        assert_relayed(*ends)
        return ends


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


def assert_relayed(client, server):
    for source, sink in (client, server), (server, client):
        source.sendall(b"x")
        assert sink.recv(1) == b"x"


def assert_reset(end):
    with pytest.raises(ConnectionResetError):
        end.recv(1)


def test_a_cut_resets_both_ends_at_one_site_until_its_cure(rig):
    cut, other = rig.connect("here"), rig.connect("there")
    rig.links.set(["here"], [rig.port], "cut")
    for end in cut:
        assert_reset(end)
    with pytest.raises(ConnectionResetError):
        rig.dial(rig.route("here")).recv(1)
    assert_relayed(*other)
    rig.links.set(["here"], [rig.port], None)
    rig.connect("here")


def test_a_half_open_client_hears_nothing_until_it_writes_after_the_cure(rig):
    client, server = rig.connect("here")
    rig.links.set(["here"], [rig.port], "half-open")
    assert_reset(server)
    client.sendall(b"x")
    client.settimeout(0.2)
    with pytest.raises(TimeoutError):
        client.recv(1)
    rig.links.set(["here"], [rig.port], None)
    client.settimeout(60)
    with pytest.raises(ConnectionResetError):
        client.sendall(b"x")
        client.recv(1)


def test_a_delay_holds_bytes_each_way_and_its_cure_keeps_their_order(rig):
    client, server = rig.connect("here")
    rig.links.set(["here"], [rig.port], "delay", 100)
    began = time.monotonic()
    assert_relayed(client, server)
    assert time.monotonic() - began >= 0.2
    client.sendall(b"1")
    rig.links.set(["here"], [rig.port], None)
    client.sendall(b"2")
    client.close()
    assert b"".join(iter(lambda: server.recv(2), b"")) == b"12"
