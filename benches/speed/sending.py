"""Asynchronous sends, and the time from a send to its handler."""

import statistics

from parts.bench import unique

from harness.processes import HarnessError
from harness.waiting import wait_until

from .clients import (
    C_BATCHING,
    GO,
    JAVA,
    JAVA_BATCHING,
    JAVA_BINARY,
    JNI,
    JNI_BATCHING,
    PYPI,
    C,
    Client,
)
from .lab import Lab
from .results import CPU, RATE, Case, Results, Run

MEDIAN = "Median, ms"
TAIL = "99th percentile, ms"
_SIZE = 1024
_BATCHING = (C_BATCHING, JNI_BATCHING, JAVA_BATCHING)


def send(lab: Lab) -> Results:
    topic = lab.topic()

    def stored() -> int:
        return sum(lab.admin.max_offsets(topic).values())

    def run(case: Case, times: int = 1) -> Run:
        messages = times * (120_000 if case.client in _BATCHING else 40_000) // lab.shrink
        wanted = stored() + messages + 1
        settings = {"group": unique("speed"), "topics": topic, "messages": messages, "size": _SIZE}
        with lab.task(case.client, "send", settings) as task:
            task.expect(messages=messages)
            costs = task.costs()
        wait_until(lambda: stored() >= wanted, "every message to be readable", 20)
        if extra := stored() - wanted:
            raise HarnessError(f"{extra} messages were stored twice")
        return costs

    def warm(case: Case) -> None:
        if case.client.is_jvm:
            run(case, 2 if case.client in _BATCHING else 5)

    clients = [C, JNI, JAVA, JAVA_BINARY, GO, *_BATCHING]
    results = Results(lab.measure(map(Case, clients), run, warm), [RATE, CPU])
    single = [Case(JAVA), Case(JAVA_BINARY)]
    for ours, rivals in (C, single), (C_BATCHING, [*single, Case(JAVA_BATCHING)]):
        results.compare(RATE, Case(ours), rivals, "at least", 1)
        results.compare(CPU, Case(ours), rivals, "at most", 1 / 3)
    return results


def latency(lab: Lab) -> Results:
    def run(client: Client, messages: int, rate: int) -> Run:
        topic, messages = lab.topic(), max(10, messages // lab.shrink)
        settings = {"group": lab.group([topic], 16), "topics": topic, "size": _SIZE, "rate": rate}
        with lab.task(client, "latency", {**settings, "messages": messages}) as task:
            delays = task.answer()["delays_ns"]
        if not all(delays):
            raise HarnessError("a message was lost")
        # The consumer may still be joining during the first half.
        cuts = statistics.quantiles(delays[messages // 2 :], n=100, method="inclusive")
        return {MEDIAN: cuts[49] / 1e6, TAIL: cuts[98] / 1e6}

    def warm(case: Case) -> None:
        if case.client.is_jvm:
            lab.warm(case.client)
            run(case.client, 20_000, 1_000_000)

    peers = [Case(JAVA), Case(GO), Case(PYPI)]
    runs = lab.measure([Case(C), *peers], lambda case: run(case.client, 5_000, 1_000), warm)
    results = Results(runs, [MEDIAN, TAIL])
    for figure in MEDIAN, TAIL:
        results.compare(figure, Case(C), peers, "at most", 1)
    return results
