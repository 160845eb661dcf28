"""Rolling restarts under load: what they repeat, and how long a moved queue pauses."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from framework.bench import Bench, side_by_side
from framework.tables import Table
from framework.topics import unique

from harness.admin import Queue
from harness.groups import UNEVEN_HANDLERS, Group, Line, out_of_order, queue_of, repeats
from harness.waiting import wait_until

QUEUES = 16
MEMBERS = 4
LOAD: dict[str, Any] = {"rate": 500, "size": 100, "sharding_keys": 256}
WARM_UP_S = 3
# The least seconds for the warm-up, and then for each close and each start.
SCHEDULE = (WARM_UP_S, *(2.0, 5.0) * MEMBERS)
# More than `rebalance_damping_ms`, so that each change is a first one.
CALM_S = 1
MISSING_AFTER_S = 30


class Setup(NamedTuple):
    client: str
    ordering: str
    options: dict[str, Any]


def by_default(bench: Bench) -> Table:
    return _measure(bench, [Setup("Java", "none", {}), Setup("ullage", "none", {})])


def with_options(bench: Bench) -> Table:
    javas = [
        Setup("Java", "queue", {"orderly": True}),
        Setup("Java, 5 s shutdown wait", "none", {"shutdown_wait_ms": 5000}),
    ]
    ours = [Setup("ullage", ordering, {"ordering": ordering}) for ordering in ("queue", "key")]
    return _measure(bench, javas + ours)


def _measure(bench: Bench, setups: Sequence[Setup]) -> Table:
    """Java comes first: where it needs longer for a step, the later groups take as long."""
    schedule = list(SCHEDULE)
    columns = ["Client", "Ordering", "Stored", "Repeats", "Missing", "Out of order"]
    table = Table([*columns, "Median pause", "On close", "Longest"])
    for setup in setups:
        members, sends = _restart(bench, setup, schedule)
        messages, pauses = members.messages(), list(_pauses(members))
        stored = sum(send["result"] != "FAILED" for send in sends)
        faults = [repeats(messages), len(members.missing(sends))]
        if setup.ordering != "none":
            faults.append(len(out_of_order(messages, setup.ordering)))
        medians = [
            statistics.median(pause for pause, closed in pauses if closed == on_close)
            for on_close in (False, True)
        ]
        table.add(
            *[setup.client, f"`{setup.ordering}`", f"{stored:,}", *[*faults, ""][:3]],
            *(f"{pause:,.0f} ms" for pause in (*medians, max(pauses)[0])),
            met=not any(faults) and max(medians) <= 100 if setup.client == "ullage" else None,
        )
    return table


def _restart(bench: Bench, setup: Setup, schedule: list[float]) -> tuple[Group, list[Line]]:
    """One group, alone on the cluster. Returns it and what was sent."""
    topic, queues = bench.topics.on_both("restart", QUEUES)
    with bench.drivers() as drivers:
        start = drivers.ours if setup.client == "ullage" else drivers.light_java
        options = UNEVEN_HANDLERS | setup.options
        members = Group(queues, partial(start, topic, unique("restart"), **options))
        side_by_side(lambda _: members.join(), range(MEMBERS))
        wait_until(members.is_balanced, "even shares", 120)
        # The load starts last, so that only the restart can repeat a message.
        producer = drivers.java_producer(topic, **LOAD)
        steps, began = iter(range(len(schedule))), time.monotonic()

        def settle() -> None:
            nonlocal began
            members.wait_until_flowing()
            step, took = next(steps), time.monotonic() - began
            schedule[step] = max(schedule[step], took + CALM_S)
            time.sleep(schedule[step] - took)
            began += schedule[step]

        settle()
        members.restart_each(settle)
        producer.close_input()
        sends = producer.finish()
        # The table shows what is missing.
        with suppress(TimeoutError):
            wait_until(lambda: not members.missing(sends), "everything", MISSING_AFTER_S)
        for member in members.running:
            member.close_input()
        for member in members.running:
            member.wait()
        return members, sends


def _pauses(members: Group) -> Iterator[tuple[float, bool]]:
    """For each move of a queue, its pause in milliseconds and whether the old owner was closing."""
    # For each queue: when a spell with one owner began and ended, and whether a close ended it.
    spells: dict[Queue, list[tuple[int, int, bool]]] = defaultdict(list)
    for member in members.everyone:
        messages, closed_us = member.events("message"), member.events("stopping")[0]["time_us"]
        calls = defaultdict(list)
        for message in messages:
            calls[queue_of(message)].append(message)
        for queue, own in calls.items():
            times = _releases(member.events("owned"), queue)
            # Java starts a queue before it is seen to own it, so a spell's calls are told from the
            # next one's by the middle of the time between them.
            cuts = [0, *((gone + back) // 2 for gone, back in times if back), float("inf")]
            for (gone, _), (low, high) in zip(times, pairwise(cuts), strict=False):
                if part := [m for m in own if low <= m["start_us"] < high]:
                    closed = gone >= closed_us
                    end = max(m["end_us"] for m in (messages if closed else part))
                    spells[queue].append((min(m["start_us"] for m in part), end, closed))
    for queue_spells in spells.values():
        for (_, end, closed), (start, _, _) in pairwise(sorted(queue_spells)):
            yield max(0, start - end) / 1000, closed


def _releases(changes: list[Line], queue: Queue) -> list[tuple[int, int]]:
    """Each time that a member gave the queue up, with the time that it got it back, or 0."""
    flips, owns = [], False
    for change in changes:
        if (list(queue) in change["queues"]) != owns:
            flips.append(change["time_us"])
            owns = not owns
    return list(zip(flips[1::2], [*flips[2::2], 0], strict=False))
