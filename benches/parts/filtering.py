"""A filtered backlog of one queue, over a distant link."""

from framework.bench import Bench
from framework.clients import C
from framework.comparison import RATE, Case, Comparison, Run
from framework.tables import Table
from framework.topics import BROKER

from harness.relay import Relay, detour

from .draining import JAVA_TUNED

TAG_SHARES = {"rare": 1, "common": 49, "other": 50}
# Each has its setting, the tags that pass it, the length of the queue, and the ratio that is wanted.
FILTERS = {
    "tags, half": ({"tags": "rare||common"}, {"rare", "common"}, 20_000, 6),
    "SQL92, half": ({"sql": "TAGS<>'other'"}, {"rare", "common"}, 20_000, 6),
    "tags, one in 100": ({"tags": "rare"}, {"rare"}, 100_000, 1),
}


def filtered(bench: Bench) -> Table:
    table = Comparison((Case(it, name) for name in FILTERS for it in (C, JAVA_TUNED)), [RATE])
    with (
        Relay(bench.cluster.node(BROKER).port, round_trip=0.020) as link,
        detour(bench.cluster, BROKER, link.address) as name_server,
    ):

        def run(case: Case) -> Run:
            setting, passing, depth, _ = FILTERS[case.workload]
            backlog = bench.topics.tagged(depth, 1024, TAG_SHARES, passing)
            return bench.tasks.drain(
                case.client, backlog, name_servers=name_server.address, **setting
            )

        table.measure(bench.options.runs, run)
    for name, (*_, wanted) in FILTERS.items():
        table.compare(RATE, Case(C, name), [Case(JAVA_TUNED, name)], "at least", wanted)
    return table
