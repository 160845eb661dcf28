"""Consumers on masters with synchronous double write."""

from contextlib import contextmanager
from functools import partial

import pytest

from harness.admin import TOPIC_NOT_FOUND, Queue, Request
from harness.backlog import fill
from harness.faults import configure
from harness.groups import PATIENT, Group, now_us, out_of_order, repeats
from harness.member import start_member
from harness.sender import start_sender
from harness.waiting import wait_until

MASTER, SLAVE = "broker-a", "broker-a-slave"
FAR_BEHIND, ORPHANED = "far-behind", "orphaned"


@pytest.fixture(scope="module")
def cluster(replicated_cluster):
    """Both topics are made at once, since a 4.9 slave takes up to 10 s to learn of one."""
    replicated_cluster.wait_ready()
    admin = replicated_cluster.admin
    for topic in (FAR_BEHIND, ORPHANED):
        admin.create_topic(topic, 2, brokers=[MASTER])
        admin.tell_slaves(topic)
    wait_until(
        lambda: admin.try_pull(ORPHANED, Queue(SLAVE, 0), 0).code != TOPIC_NOT_FOUND,
        "the slave to know the topics",
    )
    return replicated_cluster


@contextmanager
def changed(cluster, node, setting, value, usual):
    configure(cluster, node, f"{setting}={value}")
    try:
        yield
    finally:
        configure(cluster, node, f"{setting}={usual}")


def served(cluster, node):
    """The messages that a broker has given to consumers."""
    table = cluster.admin.call(node, Request.RUNTIME_INFO).json()["table"]
    return int(table["msgGetTotalTodayNow"])


def test_a_member_far_behind_follows_the_suggestion_to_read_from_the_slave(
    processes, cluster, unique
):
    admin, depth = cluster.admin, 1000
    for queue in admin.queues(FAR_BEHIND):
        fill(admin, FAR_BEHIND, queue, b"body", ({"KEYS": f"{queue}{n}"} for n in range(depth)))

    def served_by_the_slave():
        group, before = unique("group"), served(cluster, SLAVE)
        # At this rate it has met the slave long before the backlog ends.
        options = {"queue_max_messages": 64, "rate_limit_messages": 1500}
        ours = start_member(processes, cluster, FAR_BEHIND, group, **options, **PATIENT)
        ours.wait_until(lambda: len(ours.events("message")) >= 2 * depth, "the backlog")
        ours.close_input()
        assert ours.wait() == 0
        assert repeats(ours.events("message")) == 0
        assert ours.errors("Unfenced") == []
        assert admin.group_offsets(group, FAR_BEHIND) == admin.max_offsets(FAR_BEHIND)
        return served(cluster, SLAVE) - before

    assert served_by_the_slave() == 0
    with (
        changed(cluster, MASTER, "accessMessageInMemoryMaxRatio", 0, 40),
        changed(cluster, SLAVE, "accessMessageInMemoryMaxRatio", 0, 40),
    ):
        assert served_by_the_slave() > depth


def test_members_outlast_their_master_and_return_without_rewinding(processes, cluster, unique):
    """One test, since a master takes long to come back."""
    admin, queues = cluster.admin, cluster.admin.queues(ORPHANED)
    # They hold little and start slowly, so most of the topic is unread when the master dies.
    slow = {"queue_max_messages": 8, "rate_limit_messages": 20, "retry_pause_ms": 10, **PATIENT}
    groups = {ordering: unique(ordering) for ordering in ("none", "queue")}
    concurrent, ordered = both = [
        Group(queues, partial(start_member, processes, cluster, ORPHANED, name, ordering=o, **slow))
        for o, name in groups.items()
    ]
    reader, waiter = concurrent.join(), ordered.join()
    load = start_sender(processes, cluster, ORPHANED, rate=300, threads=4, send_retries=0)
    for members in both:
        members.wait_until_flowing()
    load.wait_until(
        lambda: len(load.events("send")) > len(reader.events("message")) + 300, "a backlog"
    )
    admin.send(ORPHANED, queues[0], b"body", {"KEYS": "flaky", "failures": "1"})

    def attempts():
        return [(m["topic"], m["outcome"]) for m in concurrent.messages() if m["keys"] == "flaky"]

    try:
        with changed(cluster, SLAVE, "slaveReadEnable", "false", "true"):
            cluster.kill(MASTER)
            load.close_input()
            [said, *_] = reader.wait_until(lambda: reader.errors("Unfenced"), "word of the slave")
            assert "read from a slave, unfenced, and retried in place" in said
            wait_for_error(waiter, "its ordered queues wait")
            waiting_since = now_us()
            for ours in (reader, waiter):
                ours.command("rate_limit_messages=0")
            if not cluster.state.is_4:
                wait_for_error(reader, "slaveReadEnable")

        confirmed = [send for send in load.finish() if send["result"] == "Ok"]
        wait_until(lambda: not concurrent.missing(confirmed), "the slave's copies")
        wait_until(lambda: len(attempts()) >= 2, "a retry in place")
        assert attempts() == [(ORPHANED, "Retry"), (ORPHANED, "Ack")]
        assert sum(m["start_us"] > waiting_since for m in concurrent.messages()) > 100
        assert [m for m in ordered.messages() if m["start_us"] > waiting_since] == []
        assert ordered.missing(confirmed)
    finally:
        cluster.restart(MASTER)
        cluster.wait_ready()

    def is_fenced():
        states = [state for state in reader.stats()["queues"] if state["topic"] == ORPHANED]
        return [(s["state"], s["unfenced"]) for s in states] == [("flowing", False)] * len(queues)

    reader.wait_until(is_fenced, "the return to the master")
    for queue in queues:
        admin.send(ORPHANED, queue, b"body", {"KEYS": f"later {queue}"})
    stored = [{"keys": r.properties["KEYS"], "result": "Ok"} for r in admin.records(ORPHANED)]
    for members, group in zip(both, groups.values(), strict=True):
        wait_until(lambda members=members: not members.missing(confirmed + stored), "everything")
        members.close_all()
        acknowledged = [m for m in members.messages() if m["outcome"] == "Ack"]
        assert repeats(acknowledged) == 0
        assert admin.group_offsets(group, ORPHANED) == admin.max_offsets(ORPHANED)
    assert out_of_order([m for m in ordered.messages() if m["outcome"] == "Ack"], "queue") == []


def wait_for_error(member, words):
    member.wait_until(lambda: any(words in e["text"] for e in member.events("error")), words)
