"""Many Python consumers with handlers in one process."""

from framework.bench import Bench
from framework.clients import PYTHON
from framework.comparison import CPU, RATE, Case, Comparison, Run
from framework.tables import Table
from framework.topics import unique

THREADS = "Threads"
MESSAGES = 200_000
QUEUES = 4
CONSUMERS = {"1 consumer": 1, "200 consumers": 200}
HANDLERS = PYTHON.variant("start", way="start")


def crowd(bench: Bench) -> Table:
    """Each consumer is a group of its own, and reads the whole topic."""

    def run(case: Case) -> Run:
        consumers = CONSUMERS[case.workload]
        backlog = bench.topics.backlog(MESSAGES // consumers, 128, QUEUES)
        messages, topic = backlog.messages * consumers, backlog.topics[0]
        settings = {"group": unique("speed"), "from_": "first", "topics": topic}
        task_settings = {**settings, "messages": messages, "consumers": consumers, "queues": QUEUES}
        with bench.tasks.start(case.client, "drain", task_settings) as task:
            checksum = backlog.checksum * consumers
            task.expect(messages=messages, checksum=checksum, bytes=messages * backlog.size)
            return {**task.costs(), THREADS: task.answer()["threads"]}

    one, many = cases = [Case(HANDLERS, workload) for workload in CONSUMERS]
    table = Comparison(cases, [RATE, CPU, THREADS])
    table.measure(bench.options.runs, run)
    table.compare(CPU, many, [one], "at most", 2)
    return table
