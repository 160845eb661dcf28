"""What POP gains with more members than queues, and what it costs beside Java's."""

import time
from itertools import repeat
from statistics import mean

from framework.bench import Bench
from framework.clients import JAVA, THROUGHPUT_GC, C
from framework.comparison import CPU, RATE, Case, Comparison, Run
from framework.drivers import total
from framework.tables import Table
from framework.topics import unique

from harness.backlog import fill
from harness.groups import now_us
from harness.pop import ENGINES

MEMBERS, QUEUES = 8, 2
WORK_MS = 20
CONCURRENCY = 4
# A broker has its code for POP yet to compile.
WARM_UP_S = {"clustering": 5, "pop": 10}
WINDOW_S = 6
# Twice what every handler could do in that time.
BACKLOG = 2 * MEMBERS * CONCURRENCY * (WARM_UP_S["pop"] + WINDOW_S) * 1000 // WORK_MS

OURS = C.variant("POP", model="pop")
OURS_32 = C.variant("POP, batches of 32", model="pop", batch_size=32)
JAVAS = JAVA.variant("POP", model="pop")
# It keeps its JSON headers, since the binary form has no room for POP's request codes.
JAVAS_TUNED = JAVA.variant(
    "POP, tuned", THROUGHPUT_GC, model="pop", batch_size=32, threads=2, unacknowledged=2000
)
MESSAGES = 16_000
JVM_WARM_UP_S = 12


def members(bench: Bench) -> Table:
    columns = ["Engine", "Model", "Messages/s", "Against pulls", "Members at work"]
    table = Table([*columns, "Busiest against idlest"])
    for engine, broker in ENGINES.items():
        topic, queues = bench.topics.on_one("members", QUEUES, broker)
        for queue in queues:
            fill(bench.admin, topic, queue, bytes(100), repeat({}, BACKLOG // QUEUES))
        pulls, pops = (_rates(bench, topic, model) for model in ("clustering", "pop"))
        for model, rates in ("pulls", pulls), ("POP", pops):
            gain, working = mean(rates) / mean(pulls), sum(map(bool, rates))
            spread = max(rates) / min(rates) if min(rates) else None
            table.add(
                *[engine, model, f"{sum(rates):,.0f}", f"{gain:.2f} ×", working],
                f"{spread:.2f} ×" if spread else "",
                met=bool(gain >= 3.5 and spread and spread <= 1.2) if rates is pops else None,
            )
    return table


def _rates(bench: Bench, topic: str, model: str) -> list[float]:
    """Each member's messages a second."""
    options = {"model": model, "concurrency": CONCURRENCY, "work_ms": WORK_MS, "quiet": True}
    with bench.drivers() as drivers:
        name = unique("members")
        group = [drivers.ours(topic, name, **options) for _ in range(MEMBERS)]
        time.sleep(WARM_UP_S[model])
        start_us = now_us()
        time.sleep(WINDOW_S)
        end_us = now_us()
        for member in group:
            member.close_input()
        for member in group:
            member.wait()
        return [total(it, "messages", start_us, end_us) * 1e6 / (end_us - start_us) for it in group]


def drain(bench: Bench) -> Table:
    def run(case: Case) -> Run:
        backlog = bench.topics.backlog(MESSAGES, 1024, broker=ENGINES[case.workload])
        return bench.tasks.drain(case.client, backlog)

    def warm(case: Case) -> None:
        # These runs warm the broker too.
        end = time.monotonic() + JVM_WARM_UP_S
        while case.client.is_jvm and time.monotonic() < end:
            run(case)

    clients = OURS, OURS_32, JAVAS, JAVAS_TUNED
    table = Comparison((Case(it, engine) for engine in ENGINES for it in clients), [RATE, CPU])
    table.measure(bench.options.runs, run, warm)
    for engine in ENGINES:
        for ours, javas in (OURS, [JAVAS]), (OURS_32, [JAVAS, JAVAS_TUNED]):
            rivals = [Case(it, engine) for it in javas]
            table.compare(RATE, Case(ours, engine), rivals, "at least", 1)
            table.compare(CPU, Case(ours, engine), rivals, "at most", 0.5)
    return table
