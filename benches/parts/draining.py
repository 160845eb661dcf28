"""How fast, and at what cost, a backlog is consumed."""

from framework.bench import Bench
from framework.clients import (
    BARE,
    GO,
    JAVA,
    JNI,
    PYPI,
    PYTHON,
    THROUGHPUT_GC,
    TUNED_JAVA,
    C,
    Client,
)
from framework.comparison import CPU, MEMORY, RATE, Case, Comparison, Run
from framework.plot import bars
from framework.tables import Table
from framework.topics import BROKER

from harness.relay import Relay, detour

C_32 = C.variant("batches of 32", batch_size=32)
JNI_TUNED = JNI.variant("tuned", THROUGHPUT_GC, batch_size=32, concurrency=2)
ARUN = PYTHON.variant("arun", way="arun")
ARUN_32 = PYTHON.variant("arun, batches of 32", way="arun", batch_size=32)
JAVA_TUNED = JAVA.variant("tuned", *TUNED_JAVA, batch_size=32, threads=2)
GO_TUNED = GO.variant("tuned", batch_size=32)
PYPI_TUNED = PYPI.variant("tuned", batch_size=32, threads=1)
PYPI_PULL = PYPI.variant("pull iterator", pull="true")

SIZES = {"128 B": 128, "1 KiB": 1024}
# About two seconds' worth for each.
MESSAGES = {GO: 160_000, GO_TUNED: 160_000, PYPI: 32_000, PYPI_TUNED: 32_000, PYPI_PULL: 8_000}
MESSAGES |= {ARUN: 160_000}
MESSAGES_OF_THE_OTHERS = 400_000

OURS = (C, C_32, JNI, JNI_TUNED, PYTHON, ARUN, ARUN_32)
PYPIS = (PYPI, PYPI_TUNED, PYPI_PULL)
PEERS = (JAVA, JAVA_TUNED, GO, GO_TUNED, *PYPIS)
CHARTED = (C_32, JNI_TUNED, PYTHON, JAVA_TUNED, GO_TUNED, PYPI_PULL)

Target = tuple[str, Client, tuple[Client, ...], str, float]
TARGETS: list[Target] = [
    *((RATE, ours, PEERS, "at least", 1.5) for ours in (C, C_32)),
    *((MEMORY, ours, (GO, GO_TUNED), "at most", 1) for ours in (C, C_32)),
    (RATE, PYTHON, PYPIS, "at least", 10),
    *((RATE, ours, PYPIS, "at least", 5) for ours in (ARUN, ARUN_32)),
    (CPU, JNI, (JAVA,), "under", 1),
    (CPU, JNI_TUNED, (JAVA, JAVA_TUNED), "under", 1),
]
CPU_TARGETS: dict[str, list[Target]] = {
    "128 B": [(CPU, C, PEERS, "at most", 0.3), (CPU, C_32, PEERS, "at most", 0.2)],
    "1 KiB": [(CPU, ours, (BARE,), "at most", 1.5) for ours in (C, C_32)],
}


def ceiling(bench: Bench) -> Table:
    messages = {C: 1_000_000, C_32: 3_000_000, JNI_TUNED: 1_500_000, JAVA_TUNED: 600_000}
    messages |= {GO_TUNED: 160_000}
    table = Comparison((Case(it, size) for size in SIZES for it in messages), [RATE, CPU])
    table.measure(
        bench.options.runs,
        lambda case: bench.tasks.replay(case.client, messages[case.client], SIZES[case.workload]),
    )
    return table


def drain(bench: Bench) -> Table:
    def run(case: Case) -> Run:
        messages = MESSAGES.get(case.client, MESSAGES_OF_THE_OTHERS)
        return bench.tasks.drain(case.client, bench.topics.backlog(messages, SIZES[case.workload]))

    def warm(case: Case) -> None:
        # These runs warm the broker too.
        if case.client.is_jvm:
            run(case)

    against = bench.options.against
    earlier = {ours: ours.at(against) for ours in (C, C_32)} if against else {}
    clients: list[Client] = []
    for client in (*OURS, BARE, *PEERS):
        # Each runs next to its earlier self, since a machine's speed drifts.
        clients += [client, earlier[client]] if client in earlier else [client]
    table = Comparison((Case(it, size) for size in SIZES for it in clients), [RATE, CPU, MEMORY])
    table.measure(bench.options.runs, run, warm)
    targets = list(TARGETS)
    for ours, before in earlier.items():
        # These have no verdict: two equal builds would miss a bound of 1 half of the time.
        targets += [(figure, ours, (before,), "", 1) for figure in (RATE, CPU, MEMORY)]
    for size in SIZES:
        for figure, ours, rivals, relation, bound in CPU_TARGETS[size] + targets:
            cases = [Case(rival, size) for rival in rivals]
            table.compare(figure, Case(ours, size), cases, relation, bound)
    charted = [Case(client, "1 KiB") for client in CHARTED]
    if shown := [it for it in charted if it in table.runs and it not in table.failures]:
        table.pictures["performance.svg"] = bars(
            [case.client.name for case in shown],
            {it: [table.median(case, it) for case in shown] for it in (RATE, CPU, MEMORY)},
            [client.name for client in OURS],
        )
    return table


def distant(bench: Bench) -> Table:
    peers = [Case(JAVA_TUNED), Case(GO_TUNED)]
    table = Comparison([Case(C), *peers], [RATE])
    with (
        Relay(bench.cluster.node(BROKER).port, round_trip=0.020) as link,
        detour(bench.cluster, BROKER, link.address) as name_server,
    ):

        def run(case: Case) -> Run:
            messages = 32_000 if case.client.is_ours else 2_400
            backlog = bench.topics.backlog(messages, 1024, queues=1)
            return bench.tasks.drain(case.client, backlog, name_servers=name_server.address)

        table.measure(bench.options.runs, run)
    table.compare(RATE, Case(C), peers[:1], "at least", 10)
    return table


def scale(bench: Bench) -> Table:
    base, wide = "16 queues", "160 queues"
    messages = 160_000
    # Each has its backlog, its members, and the workload that it is ten times of.
    workloads = {
        base: (bench.topics.backlog(messages, 128), 1, None),
        wide: (bench.topics.backlog(messages, 128, queues=160), 1, base),
        "10 topics of 16 queues": (bench.topics.backlog(messages, 128, topics=10), 1, base),
        "10 members on 160 queues": (bench.topics.backlog(messages, 128, queues=160), 10, wide),
        "10 times the backlog": (bench.topics.backlog(10 * messages, 128), 1, base),
    }

    def run(case: Case) -> Run:
        backlog, members, _ = workloads[case.workload]
        return bench.tasks.drain(case.client, backlog, members=members, queues=backlog.queues)

    table = Comparison((Case(C_32, it) for it in workloads), [RATE, CPU, MEMORY])
    table.measure(bench.options.runs, run)
    for name, (_, _, tenth) in workloads.items():
        if tenth:
            table.compare(CPU, Case(C_32, name), [Case(C_32, tenth)], "at most", 1.3)
    return table
