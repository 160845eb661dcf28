"""Drains with what production adds to a plain topic, beside the Java client."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from framework.bench import Bench
from framework.clients import JAVA, TUNED_JAVA, C, Client
from framework.comparison import CPU, RATE, Case, Comparison, Run
from framework.tables import Table
from framework.topics import BROKER, Backlog

from harness.admin import Request

from .draining import C_32, JAVA_TUNED

MESSAGES = 160_000
# On top of a JVM's four million plain messages, for the code that only this work reaches.
JVM_WARM_UP_S = 5
WIDE_PULL = 256

_CLIENTS = (C, C_32, JAVA, JAVA_TUNED)
# Java's listener retries the whole rest of a batch, so it meets failures one message at a time.
JAVA_SINGLY = JAVA.variant("tuned, singly", *TUNED_JAVA)
JAVA_WIDE = JAVA.variant(
    f"tuned, pulls of {WIDE_PULL}", *TUNED_JAVA, **JAVA_TUNED.settings, pull_batch_size=WIDE_PULL
)


def ordered(bench: Bench) -> Table:
    return _compare(bench, bench.topics.backlog(MESSAGES, 1024), settings={"ordering": "queue"})


def compressed(bench: Bench) -> Table:
    return _compare(bench, bench.topics.compressed(MESSAGES // 2, 8 << 10))


def retried(bench: Bench) -> Table:
    backlog = bench.topics.backlog(MESSAGES, 1024)
    return _compare(bench, backlog, (C, JAVA, JAVA_SINGLY), {"failing_every": 10})


def wide(bench: Bench) -> Table:
    with _wide_pulls(bench):
        return _compare(bench, bench.topics.backlog(400_000, 128), (*_CLIENTS, JAVA_WIDE))


def secured(bench: Bench) -> Table:
    with bench.on_another_cluster(acl=True, tls=True) as other:
        state = other.cluster.state
        assert state.tls
        settings = {**vars(state.users["plain"]), "tls": "true", "tls_ca_file": state.tls.ca}
        return _compare(other, other.topics.backlog(MESSAGES, 1024), settings=settings)


def proxied(bench: Bench) -> Table:
    """A proxy drops replies once 64 KiB wait on a connection, and Java then stalls for 30 s."""
    with bench.on_another_cluster(proxy=True) as other:
        return _compare(other, other.topics.backlog(MESSAGES, 128, queues=4))


@contextmanager
def _wide_pulls(bench: Bench) -> Iterator[None]:
    def allow(messages: int) -> None:
        setting = f"maxTransferCountOnMessageInMemory={messages}".encode()
        bench.admin.call(BROKER, Request.UPDATE_CONFIG, body=setting).checked()

    allow(WIDE_PULL)
    try:
        yield
    finally:
        allow(32)


def _compare(
    bench: Bench,
    backlog: Backlog,
    clients: Sequence[Client] = _CLIENTS,
    settings: Mapping[str, object] | None = None,
) -> Table:
    def run(case: Case) -> Run:
        return bench.tasks.drain(case.client, backlog, **(settings or {}))

    def warm(case: Case) -> None:
        # These runs warm the servers too.
        if case.client.is_jvm:
            bench.tasks.warm(case.client)
            end = time.monotonic() + JVM_WARM_UP_S / bench.shrink
            while time.monotonic() < end:
                run(case)

    table = Comparison(map(Case, clients), [RATE, CPU])
    table.measure(bench.options.runs, run, warm)
    peers = [Case(client) for client in clients if not client.is_ours]
    for client in clients:
        if client.is_ours:
            table.compare(RATE, Case(client), peers, "at least", 1)
            table.compare(CPU, Case(client), peers, "under", 1)
    return table
