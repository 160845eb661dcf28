"""Asynchronous and synchronous sends, and the time from a send to its handler."""

import statistics

from framework.bench import Bench
from framework.clients import GO, JAVA, JNI, PYPI, THROUGHPUT_GC, TUNED_JAVA, C, Client
from framework.comparison import CPU, RATE, Case, Comparison, Run
from framework.tables import Table
from framework.topics import unique

from harness.admin import Queue
from harness.processes import HarnessError
from harness.waiting import wait_until

C_BATCHING = C.variant("batching", send_linger_ms=10)
JNI_BATCHING = JNI.variant("batching", THROUGHPUT_GC, send_linger_ms=10)
JAVA_BINARY = JAVA.variant("tuned", *TUNED_JAVA)
JAVA_BATCHING = JAVA.variant("batching", *TUNED_JAVA, batch_bytes=128 << 10, window=16_384)

MEDIAN = "Median, ms"
TAIL = "99th percentile, ms"
_SIZE = 1024
_CALLERS = 32
_WARM_UP_MESSAGES = 200_000
_BATCHING = (C_BATCHING, JNI_BATCHING, JAVA_BATCHING)
_SINGLY = [Case(JAVA), Case(JAVA_BINARY)]


def send(bench: Bench) -> Table:
    table = _measure(bench, [C, JNI, JAVA, JAVA_BINARY, GO, *_BATCHING], "send")
    table.compare(RATE, Case(C), _SINGLY, "at least", 4)
    table.compare(CPU, Case(C), _SINGLY, "at most", 1 / 5)
    rivals = [*_SINGLY, Case(JAVA_BATCHING)]
    table.compare(RATE, Case(C_BATCHING), rivals, "at least", 1)
    table.compare(CPU, Case(C_BATCHING), rivals, "at most", 1 / 3)
    return table


def synchronous(bench: Bench) -> Table:
    table = _measure(bench, [C, JNI, JAVA, JAVA_BINARY], "send_sync", callers=_CALLERS)
    table.compare(RATE, Case(C), _SINGLY, "at least", 2)
    table.compare(CPU, Case(C), _SINGLY, "at most", 1 / 3)
    return table


def _measure(bench: Bench, clients: list[Client], kind: str, **more: int) -> Comparison:
    topic, _ = bench.topics.on_one("speed", 16)

    def stored() -> dict[Queue, int]:
        return bench.admin.max_offsets(topic)

    def run(client: Client, messages: int) -> Run:
        messages //= bench.shrink
        before = stored()
        wanted = sum(before.values()) + messages + 1
        settings = {"group": unique("speed"), "topics": topic, "messages": messages, "size": _SIZE}
        with bench.tasks.start(client, kind, settings | more) as task:
            task.expect(messages=messages)
            costs = task.costs()
        wait_until(lambda: sum(stored().values()) >= wanted, "every message to be readable", 20)
        after = stored()
        if extra := sum(after.values()) - wanted:
            raise HarnessError(f"{extra} messages were stored twice")
        shares = [after[queue] - before[queue] for queue in after]
        if client in (C, JNI) and max(shares) - min(shares) > max(1, min(shares) // 100):
            raise HarnessError(f"the queues are uneven: {shares}")
        return costs

    def measure(case: Case) -> Run:
        is_fast = case.client.is_ours or case.client in _BATCHING
        return run(case.client, 120_000 if is_fast else 40_000)

    def warm(case: Case) -> None:
        if case.client.is_jvm:
            run(case.client, _WARM_UP_MESSAGES)

    table = Comparison(map(Case, clients), [RATE, CPU])
    table.measure(bench.options.runs, measure, warm)
    return table


def latency(bench: Bench) -> Table:
    def run(client: Client, messages: int, rate: int) -> Run:
        topic, queues = bench.topics.on_one("speed", 16)
        group = bench.topics.group([topic], len(queues))
        messages = max(10, messages // bench.shrink)
        settings = {"group": group, "topics": topic, "size": _SIZE, "rate": rate}
        with bench.tasks.start(client, "latency", {**settings, "messages": messages}) as task:
            delays = task.answer()["delays_ns"]
        if not all(delays):
            raise HarnessError("a message was lost")
        # The consumer may still be joining during the first half.
        cuts = statistics.quantiles(delays[messages // 2 :], n=100, method="inclusive")
        return {MEDIAN: cuts[49] / 1e6, TAIL: cuts[98] / 1e6}

    def warm(case: Case) -> None:
        if case.client.is_jvm:
            bench.tasks.warm(case.client)
            run(case.client, 20_000, 1_000_000)

    peers = [Case(JAVA), Case(GO), Case(PYPI)]
    table = Comparison([Case(C), *peers], [MEDIAN, TAIL])
    table.measure(bench.options.runs, lambda case: run(case.client, 5_000, 1_000), warm)
    for figure in MEDIAN, TAIL:
        table.compare(figure, Case(C), peers, "at most", 1)
    return table
