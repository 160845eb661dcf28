"""`model=pop` on real brokers. Each case runs on both engines, and beside the others of its list."""

import json
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import pop
from harness.admin import Request
from harness.backlog import fill
from harness.cluster import Cluster
from harness.groups import now_us, queue_of, repeats
from harness.peers import JavaPeers
from harness.sender import start_sender
from harness.trial import Trial, acknowledged, attempts

POP = {"model": "pop", "from": "first"}
PULL = {"model": "clustering", "from": "first"}
# The default of `invisible_time_ms`, and how much longer a message may take to return.
INVISIBLE_S, RETURN_S = 10, 5
MIB = 1 << 20


def start(trial, topics="", **options):
    return trial.start(topics, **POP | options)


def client_id(member):
    return member.events("started")[0]["client_id"]


def listed(trial):
    return trial.admin.members(trial.group, trial.queues[0].broker)


def wait_until_listed(trial, *members):
    ids = set(map(client_id, members))
    trial.wait_until(lambda: ids <= set(listed(trial)), "the members to join")


def wait_until_each_works(trial):
    since, running = now_us(), trial.members.running
    trial.wait_until(
        lambda: all(any(c["start_us"] > since for c in it.events("message")) for it in running),
        "each member to handle a message",
    )


def held(member):
    return sum(topic["held_messages"] for topic in member.stats()["topics"])


def take_and_block(trial, count, **properties):
    """Returns a member whose handlers hang on so many messages, and their keys."""
    member = start(trial, holding=True)
    keys = trial.send(count, hold="yes", **properties)
    trial.wait_until(lambda: member.stats()["in_flight_messages"] == count, "the handlers to hang")
    return member, keys


def assert_nothing_repeats(trial):
    """A lost acknowledgement shows only once the invisible time is over."""
    time.sleep(INVISIBLE_S + RETURN_S)
    assert repeats(call for call in trial.calls() if call.get("outcome") != "Retry") == 0


@contextmanager
def traffic(trial, rate=20):
    """Gives a list that has every send once the block has ended."""
    options = {"rate": rate, "prefix": "traffic-", "send_timeout_ms": "30s"}
    sender, sends = start_sender(trial.children, trial.cluster, trial.topic, **options), []
    sender.wait_until(lambda: sender.events("send"), "its first send")
    yield sends
    sender.close_input()
    sends += sender.finish()
    assert {send["result"] for send in sends} == {"Ok"}


def keys_of(lines):
    return [line["keys"] for line in lines]


def dead_letters(trial, count):
    topic = f"%DLQ%{trial.group}"
    trial.wait_until(lambda: len(trial.admin.records(topic)) >= count, "the dead letters")
    return sorted(letter.properties["KEYS"] for letter in trial.admin.records(topic))


def a_frozen_member_holds_up_only_its_own_messages(trial):
    frozen, taken = take_and_block(trial, 4)
    wait_until_listed(trial, start(trial), start(trial))
    frozen.process.send_signal(signal.SIGSTOP)
    frozen_us = now_us()
    later = trial.send(200)
    trial.expect(taken + later)

    def waits(keys):
        return [
            (call["end_us"] - frozen_us) / 1e6 for call in trial.calls() if call["keys"] in keys
        ]

    assert max(waits(later)) < INVISIBLE_S / 2
    assert max(waits(taken)) < INVISIBLE_S + RETURN_S
    assert attempts(call for call in trial.calls() if call["keys"] in taken) == [2] * 4


def a_rolling_restart_repeats_nothing(trial):
    options = {"work_ms": 100, "concurrency": 4}
    backlog = trial.send(600)
    with traffic(trial) as sends:
        for old in [start(trial, **options) for _ in range(3)]:
            wait_until_each_works(trial)
            trial.close(old)
            start(trial, **options)
        wait_until_each_works(trial)
    trial.expect(backlog + keys_of(sends))
    assert_nothing_repeats(trial)
    assert set(attempts(trial.calls())) == {1}


def a_handler_that_takes_five_invisible_times_runs_once(trial):
    slow, keys = take_and_block(trial, 2)
    start(trial)
    time.sleep(5 * INVISIBLE_S)
    slow.command("holding=false")
    trial.expect(keys, slow)
    assert_nothing_repeats(trial)


def an_ordered_handler_that_takes_five_invisible_times_runs_once(trial):
    slow = start(trial, ordering="queue", holding=True)
    keys = trial.send_each([{}, {"hold": "yes"}, {}, {}], trial.queues[:1])
    trial.expect(keys[:1])
    start(trial, ordering="queue")
    time.sleep(5 * INVISIBLE_S)
    slow.command("holding=false")
    trial.expect(keys)
    assert_nothing_repeats(trial)
    assert keys_of(trial.calls()) == keys


def a_failing_message_becomes_a_dead_letter_after_its_attempts(trial, **options):
    members = [start(trial, max_retries=3, failing=True, **options) for _ in range(2)]
    [key] = trial.send(1, fail="yes")
    dead_letters(trial, 1)
    time.sleep(INVISIBLE_S + RETURN_S)
    assert (dead_letters(trial, 1), attempts(trial.calls())) == ([key], [1, 2, 3, 4])

    for member in members:
        member.command("failing=false")
    assert trial.command.json("dead-letters", "replay", "-g", trial.group) == {"replayed": 1}
    trial.expect([key])
    assert attempts(trial.calls()) == [1, 2, 3, 4, 5]
    assert {call["own_topic"] for call in trial.calls()} == {trial.topic}


def an_ordered_failing_message_becomes_a_dead_letter_too(trial):
    a_failing_message_becomes_a_dead_letter_after_its_attempts(trial, ordering="queue")


def a_dead_letter_that_had_outlived_a_crash_is_replayed_under_its_own_topic(trial):
    """It has been through the broker's own retry topic, whose name must not stick to it."""
    crashing, [key] = take_and_block(trial, 1, fail="yes")
    trial.members.kill(crashing)
    member = start(trial, max_retries=1, failing=True)
    assert dead_letters(trial, 1) == [key]
    member.command("failing=false")
    assert trial.command.json("dead-letters", "replay", "-g", trial.group) == {"replayed": 1}
    trial.expect([key])
    assert attempts(trial.calls()) == [2, 3]
    assert {call["own_topic"] for call in trial.calls()} == {trial.topic}


def a_retry_is_no_dead_letter_while_the_group_holds_a_lock(trial):
    """Under ACL a member locks its share of the retry topic under the group's own name."""
    member = start(trial)
    queue = {"topic": trial.topic, "brokerName": trial.queues[0].broker, "queueId": 0}
    lock = {"consumerGroup": trial.group, "clientId": client_id(member), "mqSet": [queue]}
    trial.admin.call(queue["brokerName"], Request.LOCK, body=json.dumps(lock).encode()).checked()
    trial.expect(trial.send(1, failures="1"))


def order_holds_through_failures_a_restart_and_a_crash(trial):
    options = {"ordering": "queue", "work_ms": 20, "retry_pause_ms": 50}

    def send():
        return trial.send_each([{"failures": "2"} if n % 25 == 3 else {} for n in range(400)])

    first, keys = start(trial, **options), send()
    trial.wait_until(lambda: len(first.events("message")) > 30, "some work")
    second = start(trial, **options)
    trial.close(first)
    trial.expect(keys)
    assert repeats(call for call in trial.calls() if call["outcome"] == "Ack") == 0

    before, keys = len(second.events("message")), send()
    trial.wait_until(lambda: len(second.events("message")) > before + 30, "some more work")
    trial.members.kill(second)
    start(trial, **options)
    start(trial, **options)
    trial.expect(keys)

    next_offset, busy_until = defaultdict(int), defaultdict(int)
    for call in trial.calls():
        queue = queue_of(call)
        assert call["offset"] <= next_offset[queue] and call["start_us"] >= busy_until[queue], call
        busy_until[queue] = call["end_us"]
        if call["outcome"] == "Ack":
            next_offset[queue] = max(next_offset[queue], call["offset"] + 1)
    assert next_offset == dict.fromkeys(trial.queues, 400)


def give_back(trial, stop):
    """The member has taken messages for a batch that is not full, so they have not started."""
    member = start(trial, batch_size=16, batch_wait_ms="10min")
    keys = trial.send(6)
    trial.wait_until(lambda: held(member) == len(keys), "the messages to be taken")
    stop(member)
    trial.expect(keys, start(trial))
    assert_nothing_repeats(trial)
    assert attempts(trial.calls()) == [1] * len(keys)


def closing_costs_no_attempt(trial):
    give_back(trial, trial.close)


def pausing_costs_no_attempt(trial):
    give_back(trial, lambda member: member.command("pause"))


def different_tags_lose_nothing(trial):
    members = {tag: start(trial, f"{trial.topic}:{tag}") for tag in "ab"}
    wait_until_listed(trial, *members.values())
    keys = trial.send_each([{"TAGS": "abc"[n % 3]} for n in range(90)])
    trial.expect(keys[0::3], members["a"])
    trial.expect(keys[1::3], members["b"])
    assert sorted(keys_of(trial.calls())) == sorted(keys[0::3] + keys[1::3])
    assert set(attempts(trial.calls())) == {1}


def different_sql_filters_lose_nothing(trial):
    members = [start(trial, f"{trial.topic}?{it}") for it in ("amount < 30", "amount >= 60")]
    wait_until_listed(trial, *members)
    keys = trial.send_each([{"amount": str(n)} for n in range(90)])
    trial.expect(keys[:30] + keys[60:])


def what_neither_tags_nor_sql_want_holds_up_no_ordered_queue(trial):
    filters = (":a", "?TAGS = 'b'", "?amount >= 60")
    members = [start(trial, trial.topic + it, ordering="queue") for it in filters]
    for member in members:
        member.wait_until(lambda it=member: it.errors("GroupMisconfigured"), "its peers' filters")
    kinds = [{"TAGS": "c"}, {"TAGS": "a", "amount": "many"}, {"TAGS": "b"}, {"amount": "60"}]
    keys = trial.send_each([kind for kind in kinds for _ in range(2)])
    for member, wanted in zip(members, (keys[2:4], keys[4:6], keys[6:]), strict=True):
        trial.expect(wanted, member)


def an_sql_filter_that_all_share_is_applied(trial):
    wait_until_listed(trial, *(start(trial, f"{trial.topic}?amount >= 60") for _ in range(2)))
    keys = trial.send_each([{"amount": str(n)} for n in range(90)])
    trial.expect(keys[60:])
    assert sorted(keys_of(trial.calls())) == sorted(keys[60:])


def from_last_skips_only_what_preceded_the_first_subscription(trial):
    old = trial.send(100)
    # The member cannot tell a second's difference between its clock and the broker's.
    time.sleep(2)
    member = start(trial, **{"from": None})
    trial.expect(trial.send(20))
    trial.close(member)
    trial.create_topic(4, [trial.queues[0].broker])
    while_stopped = trial.send(40)
    start(trial, **{"from": None})
    trial.expect(while_stopped)
    assert not acknowledged(trial.calls()) & set(old)


def members_that_start_together_from_last_skip_nothing_later(trial):
    old = trial.send(100)
    time.sleep(2)
    with traffic(trial, rate=100) as sends:
        members = [start(trial, **{"from": None}) for _ in range(4)]
        wait_until_each_works(trial)
    # None takes a peer's new offsets for those of pulls, which are waited out for 25 s.
    starts_s = [member.events("owned")[0]["time_us"] / 1e6 for member in members]
    assert max(starts_s) - min(starts_s) < 20
    subscribed_us = min(member.events("started")[0]["time_us"] for member in members)
    trial.expect(keys_of(send for send in sends if send["start_us"] > subscribed_us))
    # Members that place the group at the same moment can step back, but not to the beginning.
    assert not acknowledged(trial.calls()) & set(old[:2])


def stays_out_until_the_other_has_left(trial, other, options):
    trial.expect(trial.send(10), other)
    member = trial.start(**options)
    [reason, *_] = member.wait_until(lambda: member.errors("GroupMisconfigured"), "its refusal")
    assert "that pull and that pop" in reason
    trial.wait_until(lambda: listed(trial) == [client_id(other)], "it to stay outside")
    trial.expect(trial.send(100), other)
    assert (listed(trial), member.events("message")) == ([client_id(other)], [])
    trial.close(other)
    trial.expect(trial.send(100), member)


def java_member(trial, **options):
    peers = JavaPeers(trial.cluster, trial.children)
    options = {"threads": 4, "ownership_check_ms": 1000, **options}
    return trial.members.join(peers.consumer(trial.topic, trial.group, **options))


def a_pop_member_stays_out_of_our_pull_group(trial):
    stays_out_until_the_other_has_left(trial, trial.start(**PULL), POP)


def a_pull_member_stays_out_of_our_pop_group(trial):
    stays_out_until_the_other_has_left(trial, start(trial), PULL)


def a_pop_member_stays_out_of_javas_pull_group(trial):
    stays_out_until_the_other_has_left(trial, java_member(trial), POP)


def a_pull_member_stays_out_of_javas_pop_group(trial):
    stays_out_until_the_other_has_left(trial, java_member(trial, pop=True), PULL)


def a_pull_member_stays_away_from_a_frozen_java_member_that_pops(trial):
    java = java_member(trial, pop=True)
    trial.expect(trial.send(10), java)
    java.process.send_signal(signal.SIGSTOP)
    try:
        member = trial.start(**PULL)
        [reason, *_] = member.wait_until(lambda: member.errors("GroupMisconfigured"), "its refusal")
    finally:
        java.process.send_signal(signal.SIGCONT)
    assert "does not say that it pulls" in reason
    # As it thaws, Java may close a connection with a POP on it. That message is hidden for a minute.
    trial.expect(trial.send(100), java, timeout=100)
    assert member.events("message") == []


def a_group_is_shared_with_javas_pop_members(trial):
    java_member(trial, pop=True, work_ms=20)
    start(trial, work_ms=20, concurrency=4)
    with traffic(trial) as sends:
        wait_until_each_works(trial)
        keys = trial.send(1000)
        wait_until_each_works(trial)
    trial.expect(keys + keys_of(sends))
    assert_nothing_repeats(trial)


def what_a_java_member_took_to_its_death_comes_to_ours(trial):
    keys = trial.send(20)
    java = java_member(trial, pop=True, blocked=True, invisible_ms=INVISIBLE_S * 1000)
    trial.wait_until(
        lambda: (
            any(trial.admin.group_offsets(trial.group, trial.topic).values())
            or trial.admin.queues(f"%RETRY%{trial.group}_{trial.topic}")
        ),
        "Java to take messages",
    )
    trial.members.kill(java)
    trial.expect(keys, start(trial))
    assert max(attempts(trial.calls())) > 1


def a_move_to_pop_and_back_loses_nothing(trial):
    """At each move there are a backlog, messages taken but not finished, and waiting retries."""
    slow = {"work_ms": 100, "concurrency": 2, "failing": True, "max_retries": 1000}
    keys = trial.send(10, fail="yes") + trial.send(1500)

    def work(model):
        members = [trial.start(**model, **slow) for _ in range(2)]
        wait_until_each_works(trial)
        trial.wait_until(
            lambda: any(c["outcome"] == "Retry" for it in members for c in it.events("message")),
            "a failure",
        )
        return members

    with traffic(trial, rate=10) as sends:
        for model in PULL, POP:
            closing, crashing = work(model)
            trial.members.kill(crashing)
            trial.close(closing)
        assert len(acknowledged(trial.calls())) < len(keys), "there is no backlog left"
        trial.start(**PULL)
        wait_until_each_works(trial)
    trial.expect(keys + keys_of(sends))


def a_move_to_pop_skips_nothing_that_pulls_had_fetched(trial):
    """The second engine goes on from the last pull, and a held pull outlives its member."""
    fetched = trial.send(400)
    member = trial.start(**PULL, blocked=True)
    trial.wait_until(lambda: held(member) == len(fetched), "the messages to be fetched")
    trial.members.kill(member)
    with traffic(trial, rate=1) as sends:
        start(trial)
        trial.expect(fetched)
    trial.expect(keys_of(sends))


def the_budget_holds_with_messages_of_megabytes(trial):
    """They follow small ones, so nothing warns the member of their size."""
    budget, size = 16 * MIB, 3 * MIB
    queues = trial.queues + trial.create_topic(8, [trial.queues[0].broker])
    member = start(trial, memory_budget_bytes=budget, work_ms=200)
    trial.expect(trial.send(100))
    member.command("pause")
    before, keys = peak_bytes(member), []
    for queue in queues:
        own = [{"KEYS": f"large-{queue.id}-{n}"} for n in range(3)]
        fill(trial.admin, trial.topic, queue, bytes(size), own)
        keys += [message["KEYS"] for message in own]
    member.command("resume")
    trial.expect(keys)
    assert size < member.stats()["memory_peak_bytes"] <= budget
    # The allocator keeps some of what is freed.
    assert peak_bytes(member) - before < 2 * budget


def peak_bytes(member):
    status = Path(f"/proc/{member.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def a_batch_queue_is_refused(trial):
    topic = f"batch-{trial.topic}"
    queues = trial.admin.create_topic(
        topic, 1, brokers=[trial.queues[0].broker], queue_type="BatchCQ"
    )
    trial.admin.send(topic, queues[0], b"body")
    member = start(trial, topic)
    [reason, *_] = member.wait_until(lambda: member.errors("Unsupported"), "its refusal")
    assert "BatchCQ" in reason
    assert member.events("message") == []


@dataclass(frozen=True)
class OnEngine:
    """A case for a story without steps. Its topic has two queues, on that engine's broker."""

    check: Callable[[Trial], None]
    engine: str

    @property
    def __name__(self):
        return f"{self.engine}-{self.check.__name__}"

    def __call__(self, trial):
        trial.create_topic(2, [pop.ENGINES[self.engine]])
        self.check(trial)
        yield from ()


def on_both_engines(*checks):
    return [OnEngine(check, engine) for check in checks for engine in pop.ENGINES]


# These depend on members that renew in time, so no JVM starts beside them.
IN_TIME = on_both_engines(
    a_frozen_member_holds_up_only_its_own_messages,
    a_rolling_restart_repeats_nothing,
    a_handler_that_takes_five_invisible_times_runs_once,
    an_ordered_handler_that_takes_five_invisible_times_runs_once,
    a_failing_message_becomes_a_dead_letter_after_its_attempts,
    an_ordered_failing_message_becomes_a_dead_letter_too,
    a_dead_letter_that_had_outlived_a_crash_is_replayed_under_its_own_topic,
    a_retry_is_no_dead_letter_while_the_group_holds_a_lock,
    order_holds_through_failures_a_restart_and_a_crash,
    closing_costs_no_attempt,
    pausing_costs_no_attempt,
    different_tags_lose_nothing,
    different_sql_filters_lose_nothing,
    what_neither_tags_nor_sql_want_holds_up_no_ordered_queue,
    an_sql_filter_that_all_share_is_applied,
    from_last_skips_only_what_preceded_the_first_subscription,
    members_that_start_together_from_last_skip_nothing_later,
)
OTHERS = on_both_engines(
    a_pop_member_stays_out_of_our_pull_group,
    a_pull_member_stays_out_of_our_pop_group,
    a_pop_member_stays_out_of_javas_pull_group,
    a_pull_member_stays_out_of_javas_pop_group,
    a_pull_member_stays_away_from_a_frozen_java_member_that_pops,
    a_group_is_shared_with_javas_pop_members,
    what_a_java_member_took_to_its_death_comes_to_ours,
    a_move_to_pop_and_back_loses_nothing,
    a_move_to_pop_skips_nothing_that_pulls_had_fetched,
    the_budget_holds_with_messages_of_megabytes,
    a_batch_queue_is_refused,
)


@pytest.fixture(scope="module")
def stories(play, rocketmq, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pop")
    with Cluster.start(directory, rocketmq, **pop.cluster_options()) as cluster:
        played = [(cases, play(cluster, cases, {})) for cases in (IN_TIME, OTHERS)]
        log = (directory / pop.ENGINES["default"] / "console.log").read_text()
    assert "revive error" not in log, "the broker can no longer bring any group's messages back"
    return {case: story for cases, story in played for case in cases}


@pytest.mark.release
@pytest.mark.needs_5
@pytest.mark.parametrize("case", IN_TIME + OTHERS, ids=lambda case: case.__name__)
def test_pop(stories, case):
    stories[case].check(case)


@pytest.mark.also_proxied
def test_pop_is_refused_with_the_reason_where_it_is_not_served(trial, cluster):
    if cluster.state.is_4:
        expected = "RocketMQ 5"
    else:
        is_proxied = cluster.name_servers != cluster.state.name_servers
        expected = "proxy" if is_proxied else "timerWheelEnable"
    trial.create_topic(1)
    trial.send(2)
    member = start(trial)
    [reason, *_] = member.wait_until(lambda: member.errors("Unsupported"), "its refusal")
    assert expected in reason
    trial.close(member)
    assert trial.calls() == []
