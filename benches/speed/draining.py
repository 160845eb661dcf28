"""How fast, and at what cost, a backlog is consumed."""

from parts.plot import bars

from harness.relay import Relay

from .clients import (
    C_32,
    GO,
    GO_TUNED,
    JAVA,
    JAVA_TUNED,
    JNI,
    JNI_TUNED,
    PYPI,
    PYPI_PULL,
    PYPI_TUNED,
    PYTHON,
    C,
    Client,
)
from .lab import Lab
from .results import CPU, MEMORY, RATE, Case, Results, Run

SIZES = {"128 B": 128, "1 KiB": 1024}
# About two seconds' worth for each.
MESSAGES = {GO: 160_000, GO_TUNED: 160_000, PYPI: 32_000, PYPI_TUNED: 32_000, PYPI_PULL: 8_000}
MESSAGES_OF_THE_OTHERS = 400_000

OURS = (C, C_32, JNI, JNI_TUNED, PYTHON)
PYPIS = (PYPI, PYPI_TUNED, PYPI_PULL)
PEERS = (JAVA, JAVA_TUNED, GO, GO_TUNED, *PYPIS)


def ceiling(lab: Lab) -> Results:
    messages = {C: 1_000_000, C_32: 3_000_000, JNI_TUNED: 1_500_000, JAVA_TUNED: 600_000}
    messages |= {GO_TUNED: 160_000}
    runs = lab.measure(
        (Case(client, size) for size in SIZES for client in messages),
        lambda case: lab.replay(case.client, messages[case.client], SIZES[case.workload]),
    )
    return Results(runs, [RATE, CPU])


def drain(lab: Lab) -> Results:
    def run(case: Case) -> Run:
        messages = MESSAGES.get(case.client, MESSAGES_OF_THE_OTHERS)
        return lab.drain(case.client, lab.backlog(messages, SIZES[case.workload]))

    def warm(case: Case) -> None:
        # These runs warm the broker too.
        if case.client.is_jvm:
            run(case)

    runs = lab.measure((Case(it, size) for size in SIZES for it in OURS + PEERS), run, warm)
    results = Results(runs, [RATE, CPU, MEMORY])
    targets: list[tuple[str, Client, tuple[Client, ...], str, float]] = [
        *((CPU, ours, PEERS, "at most", 0.2) for ours in (C, C_32)),
        *((RATE, ours, PEERS, "at least", 1.5) for ours in (C, C_32)),
        *((MEMORY, ours, (GO, GO_TUNED), "at most", 1) for ours in (C, C_32)),
        (RATE, PYTHON, PYPIS, "at least", 10),
        (CPU, JNI, (JAVA,), "under", 1),
        (CPU, JNI_TUNED, (JAVA, JAVA_TUNED), "under", 1),
    ]
    for size in SIZES:
        for figure, ours, rivals, relation, bound in targets:
            cases = (Case(rival, size) for rival in rivals)
            results.compare(figure, Case(ours, size), cases, relation, bound)
    if shown := [it for it in runs.runs if it.workload == "1 KiB" and it not in runs.failures]:
        results.figures["performance.svg"] = bars(
            [case.client.name for case in shown],
            {it: [runs.median(case, it) for case in shown] for it in (CPU, RATE, MEMORY)},
            [client.name for client in OURS],
        )
    return results


def distant(lab: Lab) -> Results:
    peers = [Case(JAVA_TUNED), Case(GO_TUNED)]
    with Relay(lab.broker.port, round_trip=0.020) as link, lab.detour(link.address) as detour:

        def run(case: Case) -> Run:
            backlog = lab.backlog(32_000 if case.client.is_ours else 2_400, 1024, queues=1)
            return lab.drain(case.client, backlog, name_servers=detour.address)

        runs = lab.measure([Case(C), *peers], run)
    results = Results(runs, [RATE])
    results.compare(RATE, Case(C), peers[:1], "at least", 10)
    return results


def scale(lab: Lab) -> Results:
    base, wide = "16 queues", "160 queues"
    messages = 160_000
    # Each has its backlog, its members, and the workload that it is ten times of.
    workloads = {
        base: (lab.backlog(messages, 128), 1, None),
        wide: (lab.backlog(messages, 128, queues=160), 1, base),
        "10 topics of 16 queues": (lab.backlog(messages, 128, topics=10), 1, base),
        "10 members on 160 queues": (lab.backlog(messages, 128, queues=160), 10, wide),
        "10 times the backlog": (lab.backlog(10 * messages, 128), 1, base),
    }

    def run(case: Case) -> Run:
        backlog, members, _ = workloads[case.workload]
        return lab.drain(case.client, backlog, members=members, queues=backlog.queues)

    results = Results(lab.measure((Case(C_32, it) for it in workloads), run), [RATE, CPU, MEMORY])
    for name, (_, _, tenth) in workloads.items():
        if tenth:
            results.compare(CPU, Case(C_32, name), [Case(C_32, tenth)], "at most", 1.3)
    return results
