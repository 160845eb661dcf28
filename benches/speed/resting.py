"""What a client costs before it has work: its start, and waiting."""

import time
from contextlib import ExitStack, suppress

from parts.bench import FAILURES

from harness.admin import Queue

from .backlog import BROKER
from .clients import GO, JAVA, JNI, PYPI, PYTHON, C
from .lab import Lab, Task
from .results import Case, Results, Run

START = "Start to first message, ms"
IDLE = "Share of a core, %"
_SETTLING_SECONDS = 8
# One round of heartbeats and route look-ups, and at least one of held pulls.
_IDLE_SECONDS = 30


def start(lab: Lab) -> Results:
    backlog = lab.backlog(512 * lab.shrink, 128)
    topic = backlog.topics[0]

    def run(case: Case) -> Run:
        settings = {"group": lab.group([topic], backlog.queues), "topics": topic, "messages": 1}
        launched = time.time()
        with lab.task(case.client, "drain", settings, cold=True) as it:
            return {START: it.answer()["first_us"] / 1000 - launched * 1000}

    # The first run builds the program, and brings its files into memory.
    runs = lab.measure(map(Case, [C, JNI, PYTHON, JAVA, GO, PYPI]), run, run)
    results = Results(runs, [START])
    results.compare(START, Case(C), [Case(GO)], "at most", 1)
    return results


def idle(lab: Lab) -> Results:
    """All runs wait side by side, each in a group of its own."""
    topic = lab.topic(1024)
    lab.admin.send(topic, Queue(BROKER, 0), b"first")
    cases = [Case(C), Case(JAVA), Case(GO)]
    waiting: dict[Case, list[Task]] = {case: [] for case in cases}
    with ExitStack() as stack:
        for case in cases * lab.runs:
            # A client that has failed is reported below.
            with suppress(*FAILURES):
                settings = {"group": lab.group([topic], 1), "topics": topic, "messages": 1}
                task = stack.enter_context(lab.task(case.client, "drain", settings, cold=True))
                task.answer()
                waiting[case].append(task)
        time.sleep(_SETTLING_SECONDS / lab.shrink)
        before = {task: task.cpu_seconds() for tasks in waiting.values() for task in tasks}
        time.sleep(seconds := _IDLE_SECONDS / lab.shrink)
        used = {task: task.cpu_seconds() - earlier for task, earlier in before.items()}

        def run(case: Case) -> Run:
            if not waiting[case] or (task := waiting[case].pop()).child.process.poll() is not None:
                raise ChildProcessError("it did not start, or did not stay")
            return {IDLE: 100 * used[task] / seconds}

        results = Results(lab.measure(cases, run), [IDLE])
    results.limit(IDLE, Case(C), 0.5)
    return results
