"""For how long a drain holds the consumer's lock, and so how fast it could go on many cores."""

from framework.bench import Bench
from framework.clients import SAMPLED
from framework.comparison import HELD, HELD_BY_IO, IO, SAMPLES, Case, Comparison, Run
from framework.tables import Table

from .draining import SIZES

BATCHES = SAMPLED.variant("batches of 32", batch_size=32)
# Most kernels give 250 samples in a second of CPU time, so a run needs a few seconds.
MESSAGES = 8_000_000
LEAST_CEILING = 5_000_000

LOCK_CEILING = "The lock's ceiling, messages/s"
IO_CEILING = "The I/O thread's ceiling, messages/s"


def lock(bench: Bench) -> Table:
    def run(case: Case) -> Run:
        costs = bench.tasks.replay(case.client, MESSAGES, SIZES[case.workload])
        # A shrunken trial may have no sample of one kind.
        held_ns, io_ns = max(costs[HELD], 1), max(costs[IO], 1)
        return {**costs, LOCK_CEILING: 1e9 / held_ns, IO_CEILING: 1e9 / io_ns}

    cases = [Case(client, size) for size in SIZES for client in (SAMPLED, BATCHES)]
    table = Comparison(cases, [HELD, HELD_BY_IO, LOCK_CEILING, IO_CEILING, SAMPLES])
    table.measure(bench.options.runs, run)
    for case in table.runs:
        if case.client == BATCHES:
            table.limit(HELD, case, 1_000_000_000 // LEAST_CEILING)
    return table
