"""The fault run's checker finds what is planted in small logs."""

from itertools import islice

import pytest

from soak.checker import judge
from soak.logs import Call, Fault, Group, Logs, Order, Readers, Send
from soak.orders import NARROW, WIDE, WITNESS
from soak.schedule import SITES, long_schedule

A, B = ("broker-a", 0), ("broker-b", 0)
KILLED_AT = 100


def clean_run(ordering="key"):
    """Message n is sent at second n. Even ones go through A to `one`, and odd ones B to `two`."""
    queues, members = (A, B), ("one", "two")
    sends = [Send(str(n), n, n + 0.01, queues[n % 2], n // 2, f"key-{n % 2}") for n in range(400)]
    calls = [
        Call(it.keys, it.start + 0.1, it.start + 0.2, members[n % 2], it.queue, it.offset)
        for n, it in enumerate(sends)
    ]
    kill = Fault("kill", "member", KILLED_AT, KILLED_AT, ["one"], ["site-3"], writable=[A, B])
    return Logs(
        "5.5.0", sends={"sync": sends}, groups=[Group(True, ordering, calls)], faults=[kill]
    )


def kinds(logs):
    logs.groups[0].calls.sort(key=lambda call: call.end)
    return [text.partition(":")[0] for text in judge(logs).findings]


def at(call, second, **changes):
    return call._replace(start=second, end=second + 0.001, **changes)


def test_a_clean_run_has_no_findings():
    assert kinds(clean_run()) == []


def test_a_message_that_was_never_handled_is_lost():
    logs = clean_run()
    del logs.groups[0].calls[7]
    assert kinds(logs) == ["lost"]


def test_a_message_that_only_failed_is_lost():
    logs = clean_run()
    logs.groups[0].calls[7] = logs.groups[0].calls[7]._replace(is_ack=False)
    assert kinds(logs) == ["lost"]


@pytest.mark.parametrize("ordering, expected", [("key", ["out of order"]), ("none", [])])
@pytest.mark.parametrize("start", [10.1, 12.3], ids=["overlapping", "overtaken"])
def test_a_message_that_ends_after_its_successor_began_is_out_of_order(start, ordering, expected):
    logs = clean_run(ordering)
    logs.groups[0].calls[10] = logs.groups[0].calls[10]._replace(start=start, end=12.4)
    assert kinds(logs) == expected


@pytest.mark.parametrize(
    "resized_at, expected",
    [(199, []), (20, ["out of order", "key moved without a resize"])],
)
def test_order_is_not_judged_where_a_resize_moves_a_key(resized_at, expected):
    logs = clean_run()
    sends, calls = logs.sends["sync"], logs.groups[0].calls
    logs.faults.append(Fault("resize", "topic", resized_at, resized_at))
    logs.faults.sort(key=lambda fault: fault.start)
    for n in range(200, 400, 2):
        sends[n] = sends[n]._replace(queue=("broker-a", 1))
        calls[n] = calls[n]._replace(queue=("broker-a", 1))
    calls[198] = at(calls[198], 201)
    assert kinds(logs) == expected


@pytest.mark.parametrize(
    "message, repeated_at, is_explained",
    [
        pytest.param(98, 101, True, id="uncommitted at the crash"),
        pytest.param(94, 101, False, id="committed long before"),
        pytest.param(99, 101, False, id="of another member"),
        pytest.param(98, 99, False, id="before the crash"),
        pytest.param(200, 201, False, id="long after"),
    ],
)
def test_a_crash_explains_only_what_it_left_uncommitted(message, repeated_at, is_explained):
    logs = clean_run()
    calls = logs.groups[0].calls
    calls.append(at(calls[message], repeated_at, member="three"))
    assert kinds(logs) == ([] if is_explained else ["unexplained repeat"])


@pytest.mark.parametrize(
    "action, subject, details, is_explained",
    [
        ("kill", "master", {"node": "broker-a"}, True),
        ("kill", "master", {"node": "broker-b"}, False),
        ("cut", "link", {"node": "broker-a", "sites": SITES}, True),
        ("cut", "link", {"node": "broker-b", "sites": SITES}, False),
        ("delay", "link", {"node": "broker-a", "sites": SITES, "amount": 2000}, True),
        ("delay", "link", {"node": "broker-a", "sites": SITES, "amount": 400}, False),
        ("kill", "slave", {"node": "broker-a-slave"}, False),
        ("kill", "name server", {"node": "name-server-1"}, False),
        ("close", "member", {}, False),
        ("resize", "topic", {}, False),
    ],
)
def test_only_some_faults_explain_a_repeat(action, subject, details, is_explained):
    logs = clean_run()
    logs.faults.append(Fault(action, subject, 200, 210, ["one", "two"], **details))
    logs.groups[0].calls.append(at(logs.groups[0].calls[202], 211))
    assert kinds(logs) == ([] if is_explained else ["unexplained repeat"])


@pytest.mark.parametrize("attempts, expected", [(2, []), (1, ["wrong result"])])
def test_a_second_stored_copy_needs_a_second_attempt(attempts, expected):
    logs = clean_run()
    logs.sends["sync"][10] = logs.sends["sync"][10]._replace(most_copies=attempts)
    logs.groups[0].calls.append(at(logs.groups[0].calls[10], 11, offset=1000))
    assert kinds(logs) == expected


@pytest.mark.parametrize("node, expected", [("broker-a", []), ("broker-b", ["unexplained repeat"])])
def test_a_repeat_is_judged_by_the_call_of_its_own_copy(node, expected):
    logs = clean_run()
    logs.sends["sync"][200] = logs.sends["sync"][200]._replace(most_copies=2)
    logs.faults.append(Fault("kill", "master", 200, 210, ["one", "two"], node=node))
    calls = logs.groups[0].calls
    calls += [at(calls[200], 201, queue=B, offset=1000), at(calls[200], 211)]
    assert kinds(logs) == expected


def with_pop_group():
    """Returns the logs, and the calls of a second group that has popped the same messages."""
    logs = clean_run("none")
    logs.groups.append(Group(True, "none", list(logs.groups[0].calls), is_popping=True))
    return logs, logs.groups[1].calls


def test_a_message_that_only_the_pop_group_missed_is_lost():
    logs, calls = with_pop_group()
    del calls[7]
    assert [text[:16] for text in judge(logs).findings] == ["lost: ullage POP"]


@pytest.mark.parametrize("sent_twice, expected", [(True, []), (False, ["unexplained repeat"])])
def test_a_popped_message_that_comes_back_needs_a_reason(sent_twice, expected):
    logs, calls = with_pop_group()
    calls.append(at(calls[10], 22, offset=0, from_retry_topic=True))
    if sent_twice:
        logs.sends["sync"][10] = logs.sends["sync"][10]._replace(most_copies=2)
        logs.groups[0].calls.append(at(calls[10], 11, offset=1000))
    assert kinds(logs) == expected


@pytest.mark.parametrize("message, expected", [(190, []), (170, ["unexplained repeat"])])
def test_a_killed_master_excuses_only_what_was_popped_just_before(message, expected):
    logs, calls = with_pop_group()
    logs.faults.append(Fault("kill", "master", 200, 210, ["one", "two"], node="broker-a"))
    calls.append(at(calls[message], 211))
    assert kinds(logs) == expected


@pytest.mark.parametrize("message, expected", [(190, []), (180, ["unexplained repeat"])])
def test_a_frozen_master_may_miss_acknowledgements_that_fall_due(message, expected):
    logs, calls = with_pop_group()
    logs.faults.append(Fault("freeze", "master", 200, 210, ["one", "two"], node="broker-a"))
    calls.append(at(calls[message], 220, from_retry_topic=True))
    assert kinds(logs) == expected


@pytest.mark.parametrize(
    "message, is_revived, is_excused", [(198, True, True), (198, False, False), (170, True, False)]
)
def test_what_was_sent_as_a_master_died_may_come_once_by_each_way(message, is_revived, is_excused):
    logs, calls = with_pop_group()
    logs.faults.append(Fault("kill", "master", 200, 210, ["one", "two"], node="broker-a"))
    late = calls.pop(message)
    calls += [at(late, 235), at(late, 237, from_retry_topic=is_revived)]
    assert ("unexplained repeat" not in kinds(logs)) == is_excused


@pytest.mark.parametrize("has_controller, expected", [(True, []), (False, ["unexplained repeat"])])
@pytest.mark.parametrize(
    "subject, node", [("master", "broker-a"), ("name server", "name-server-1")]
)
def test_only_a_failover_takes_a_pop_group_back_to_its_beginning(
    subject, node, has_controller, expected
):
    logs, calls = with_pop_group()
    logs.has_controller = has_controller
    logs.faults.append(Fault("kill", subject, 200, 210, ["one", "two"], node=node))
    calls.append(at(calls[2], 211))
    assert kinds(logs) == expected


@pytest.mark.parametrize("message, expected", [(211, []), (205, ["unexplained repeat"])])
def test_a_member_that_wakes_excuses_only_what_its_peers_pop_just_then(message, expected):
    logs, calls = with_pop_group()
    logs.faults.append(Fault("freeze", "member", 200, 210, ["three"], ["site-3"]))
    calls.append(at(calls[message], 212))
    assert kinds(logs) == expected


@pytest.mark.parametrize("has_controller, expected", [(True, []), (False, ["unexplained repeat"])])
def test_a_frozen_slave_holds_up_acknowledgements_only_under_a_controller(has_controller, expected):
    logs, calls = with_pop_group()
    logs.has_controller = has_controller
    logs.faults.append(Fault("freeze", "slave", 200, 210, ["one", "two"], node="broker-a-slave"))
    calls.append(at(calls[202], 212))
    assert kinds(logs) == expected


@pytest.mark.parametrize(
    "order, is_read, expected",
    [
        (Order("o", 10, "always", True), True, []),
        (Order("o", 10, "always", True), False, ["lost"]),
        (Order("o", 10, "always", False), True, ["unwanted"]),
        (Order("o", 10, "never", True), True, ["unwanted"]),
        (Order("o", 10, "sometimes", True), False, []),
        (Order("o", 120, "sometimes", True), False, ["lost"]),
        (Order("o", 290, "sometimes", True), False, []),
    ],
)
def test_a_group_gets_the_committed_orders_that_its_filter_wants(order, is_read, expected):
    logs, read = clean_run(), {order.keys: order.time + 1}
    starts = [(0, NARROW), (100, WIDE), (101, WIDE), (300, NARROW)]
    logs.orders = [order]
    logs.readers = {
        WITNESS: Readers([(0, "*")], read if order.is_committed else {}),
        "clustering": Readers(starts, read if is_read else {}),
    }
    assert kinds(logs) == expected


def test_a_message_reported_as_not_stored_must_not_arrive():
    logs = clean_run()
    logs.sends["sync"][10] = Send("10", 10, 11, None, most_copies=0)
    assert kinds(logs) == ["wrong result"]


@pytest.mark.parametrize("frozen_s, expected", [(0, ["stalled"]), (70, [])])
def test_a_queue_that_waits_without_a_fault_is_stalled(frozen_s, expected):
    logs = clean_run()
    logs.faults.append(Fault("freeze", "master", 200, 200 + frozen_s, node="broker-a"))
    calls = logs.groups[0].calls
    for n in range(200, 290, 2):
        calls[n] = at(calls[n], 289 + n / 1000)
    assert kinds(logs) == expected
    assert judge(logs).verdicts[0].waits[1] == pytest.approx(89.2 - frozen_s, abs=0.1)


def test_a_queue_that_senders_never_return_to_is_stalled():
    logs = clean_run()
    logs.faults[0].writable.append(("broker-b", 1))
    assert kinds(logs) == ["stalled"]


@pytest.mark.parametrize("leak", [None, "memory_kib", "threads", "descriptors"])
def test_steady_growth_is_a_leak_but_warming_up_and_peaks_are_not(leak):
    usual = {"memory_kib": 4000, "threads": 8, "descriptors": 12}

    def sample(n):
        factor = 0.5 if n < 20 else 3 if n % 10 == 9 else 1
        return {
            name: it * (factor + (n / 200 if name == leak else 0)) for name, it in usual.items()
        }

    logs = clean_run()
    logs.samples["one"] = [sample(n) for n in range(100)]
    assert kinds(logs) == (["growing"] if leak else [])


def test_a_crash_of_its_own_and_a_run_cut_short_are_findings():
    logs = clean_run()
    logs.exits, logs.is_complete = {"one": 0, "two": -11}, False
    assert kinds(logs) == ["exit", "incomplete"]


def test_the_seed_decides_the_schedule():
    first, again, other = (list(islice(long_schedule(seed), 50)) for seed in (1, 1, 2))
    assert first == again != other
