"""Resizing, resetting, dead letters and allocation by traffic, on real clusters."""

import shlex
import time
from collections import Counter
from functools import partial

import pytest

from harness.admin import Queue
from harness.backlog import fill
from harness.command_line import CommandLine
from harness.groups import PATIENT, Group
from harness.member import start_member


@pytest.fixture
def ullage(built, processes, cluster):
    return CommandLine(built.command, processes, cluster.name_servers)


def test_shrinking_a_topic_strands_no_message(ullage, cluster, topic, group):
    def resize(queues, *flags, status=0):
        flags += ("-X", "route_refresh_interval_ms=100")
        result = ullage.json(
            "topic", "resize", "-t", topic, "--queues", queues, *flags, status=status
        )
        assert result.pop("waiting") == result.pop("unsearched") == []
        return result

    cluster.admin.create_topic(topic, 1)
    assert resize(3) == {"finished": True, "unread": []}
    assert ullage.read(group, topic) == []
    fill(cluster.admin, topic, Queue("broker-b", 2), b"x", [{}] * 5)

    unread = [{"group": group, "broker": "broker-b", "queue": 2, "messages": 5}]
    assert "only a resize" in ullage.error("topic", "create", "-t", topic, "--queues", 2)
    assert resize(2, status=3) == resize(2, status=3) == {"finished": False, "unread": unread}
    route = ullage.json_lines("topic", "route", "-t", topic)
    assert [(it["read_queues"], it["write_queues"]) for it in route] == [(3, 2), (3, 2)]
    assert len(ullage.read(group, topic)) == 5
    assert resize(2)["finished"]
    assert len(cluster.admin.queues(topic)) == 4

    # An empty queue too takes two runs, since producers may still send to it.
    assert resize(1, status=3) == {"finished": False, "unread": []}
    fill(cluster.admin, topic, Queue("broker-a", 1), b"x", [{}])
    assert [it["messages"] for it in resize(1, "--force")["unread"]] == [1]
    assert len(cluster.admin.queues(topic)) == 2


def test_a_topic_that_is_made_again_is_read_from_its_start(ullage, cluster, topic, group):
    for count in 3, 5:
        for queue in cluster.admin.create_topic(topic, 1):
            fill(cluster.admin, topic, queue, b"x", [{}] * count)
        assert len(ullage.read(group, topic)) == 2 * count
        ullage.run("topic", "delete", "-t", topic)


def test_a_reset_holds_while_the_members_read_another_topic(
    ullage, processes, cluster, topic, group, unique
):
    for queue in cluster.admin.create_topic(topic, 1):
        fill(cluster.admin, topic, queue, b"x", [{}] * 3)
    assert len(ullage.read(group, topic)) == 6
    cluster.admin.create_topic(other := unique("topic"), 1)
    member = start_member(processes, cluster, other, group, **PATIENT)
    member.wait_until(lambda: len(member.owned()) == 2, "both queues")
    ullage.run("reset", "-g", group, "-t", topic, "--to", "first")
    assert set(cluster.admin.group_offsets(group, topic).values()) == {0}


def test_an_offline_and_a_running_group_are_reset(
    ullage, processes, cluster, topic, group, wait_until
):
    def reset(to):
        return [
            it["offset"] for it in ullage.json_lines("reset", "-g", group, "-t", topic, "--to", to)
        ]

    def fill_each(count):
        for queue in queues:
            fill(cluster.admin, topic, queue, b"x", [{}] * count)

    queues = cluster.admin.create_topic(topic, 1)
    fill_each(3)
    between_ms = time.time_ns() // 10**6 + 1
    assert len(ullage.read(group, topic)) == 6
    fill_each(4)

    # 4.9 picks the nearest message, which may be the one before.
    assert set(reset(between_ms)) <= ({2, 3} if cluster.state.is_4 else {3})
    assert reset("first") == [0, 0]
    assert ullage.json("lag", "-g", group)["lag"] == 14
    assert reset("last") == [7, 7]
    assert ullage.read(group, topic) == []

    # A 5.x broker tells only the next pull. This ends those that the last reader has left behind.
    fill_each(1)
    member = start_member(processes, cluster, topic, group, **PATIENT)
    member.wait_until(lambda: len(member.events("message")) == 2, "the new messages")
    assert reset("first") == [0, 0]
    fill_each(1)
    wait_until(
        lambda: len({(m["broker"], m["offset"]) for m in member.events("message")}) == 18,
        "every message",
    )


def test_one_queue_of_a_running_group_is_reset_and_restored(
    ullage, processes, cluster, topic, group, wait_until
):
    def reset(*flags):
        rows = ullage.json_lines("reset", "-g", group, "-t", topic, *flags)
        return [(it["broker"], it["previous"], it["offset"]) for it in rows]

    def wait_for_offsets(*wanted):
        stored = partial(cluster.admin.group_offsets, group, topic)
        wait_until(lambda: tuple(stored().values()) == wanted, f"the offsets {wanted}")

    queues = cluster.admin.create_topic(topic, 1)
    for queue in queues:
        fill(cluster.admin, topic, queue, b"x", [{}] * 5)
    member = start_member(processes, cluster, topic, group, **PATIENT)
    wait_for_offsets(5, 5)
    assert reset("--to", "first", "--dry-run") == [("broker-a", 5, 0), ("broker-b", 5, 0)]
    assert reset("--queue", "broker-b:0", "--to", 3) == [("broker-b", 5, 3)]
    for queue in queues:
        fill(cluster.admin, topic, queue, b"x", [{}])
    wait_for_offsets(6, 6)
    member.close_input()
    member.wait()
    counts = Counter((it["broker"], it["offset"]) for it in member.events("message"))
    assert {place for place in counts if counts[place] > 1} == {("broker-b", 3), ("broker-b", 4)}

    told = ullage.run("reset", "-g", group, "-t", topic, "--to", "first").stderr.decode()
    wait_for_offsets(0, 0)
    ullage.run(*shlex.split(told.partition(": ullage ")[2]))
    assert ullage.read(group, topic) == []


def test_a_group_that_has_not_started_is_placed(ullage, cluster, topic, unique):
    for queue in cluster.admin.create_topic(topic, 1):
        fill(cluster.admin, topic, queue, b"x", [{}] * 3)
    for to, start, count in ("first", "last", 6), ("last", "first", 0):
        group = unique("group")
        ullage.run("reset", "-g", group, "-t", topic, "--to", to, "--dry-run")
        assert "no broker knows it" in ullage.error("group", "show", "-g", group)
        rows = ullage.json_lines("reset", "-g", group, "-t", topic, "--to", to)
        assert [it["previous"] for it in rows] == [None, None]
        assert len(ullage.read(group, topic, "-X", f"from={start}")) == count

    group = unique("group")
    ullage.run("reset", "-g", group, "-t", topic, "--queue", "broker-a:0", "--to", 2)
    assert len(ullage.read(group, topic, "-X", "from=last")) == 1 + 3


def test_a_java_owner_is_not_asked_for_what_it_cannot_do(
    ullage, cluster, java, topic, group, wait_until
):
    (queue,) = cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    fill(cluster.admin, topic, queue, b"x", [{}] * 3)
    member = java.consumer(topic, group, blocked=True)
    member.wait_until(member.owned, "the queue")
    place = "-g", group, "-t", topic, "--queue", "broker-a:0"
    assert "Java" in ullage.error("skip", *place, "--offset", 0)
    if cluster.state.is_4:
        assert "stop the group first" in ullage.error("reset", *place, "--to", 1)
    member.kill()
    wait_until(lambda: not cluster.admin.members(group), "the member to be gone")
    assert ullage.json("reset", *place, "--to", 1)["offset"] == 1
    assert "no member reads that queue" in ullage.error("skip", *place, "--offset", 1)


def test_a_group_is_created_shown_and_deleted_with_all_that_it_has(
    ullage, processes, cluster, topic, group, wait_until
):
    def groups():
        return [it["group"] for it in ullage.json_lines("group", "list")]

    def topics(*flags):
        listed = (it["topic"] for it in ullage.json_lines("topic", "list", *flags))
        return {name for name in listed if topic in name or group in name}

    ullage.run("group", "create", "-g", group)
    assert group in groups() and "TOOLS_CONSUMER" not in groups()
    cluster.admin.update_group(group, retryMaxTimes=3)
    ullage.run("group", "create", "-g", group)

    queue, _ = cluster.admin.create_topic(topic, 1)
    fill(cluster.admin, topic, queue, b"x", [{}, {"reject": "1"}])
    member = start_member(processes, cluster, topic, group, **PATIENT)
    wait_until(lambda: len(topics("--all")) == 3, "the retry and dead-letter topics")
    assert topics() == {topic}
    shown = ullage.json("group", "show", "-g", group)
    assert (shown["members"], shown["topics"]) == (cluster.admin.members(group), [topic])
    assert [it["max_retries"] for it in shown["brokers"]] == [3, 3]
    assert "stop its members" in ullage.error("group", "delete", "-g", group)

    member.close_input()
    member.wait()
    assert ullage.json("group", "delete", "-g", group) == {"deleted": group}
    assert (group in groups(), topics("--all")) == (False, {topic})
    assert "no broker knows it" in ullage.error("group", "show", "-g", group)
    assert len(ullage.read(group, topic)) == 2


def test_dead_letters_are_listed_and_replayed_once_to_their_own_group(
    ullage, processes, cluster, topic, group, unique, wait_until
):
    def letters(*flags):
        return ullage.json_lines("dead-letters", "list", "-g", group, *flags)

    def replay(*flags):
        return ullage.json("dead-letters", "replay", "-g", group, *flags)["replayed"]

    first, second = cluster.admin.create_topic(topic, 1)
    fill(
        cluster.admin,
        topic,
        first,
        b"\x1b[2J",
        [{"reject": "1", "KEYS": str(n)} for n in range(40)],
    )
    cluster.admin.send(topic, second, b"\xff", {"reject": "1", "KEYS": "binary"})
    member = start_member(processes, cluster, topic, group, **PATIENT)
    member.wait_until(lambda: member.stats()["totals"]["dead_lettered"] == 41, "dead letters")
    member.close_input()
    member.wait()

    wait_until(lambda: len(letters()) == 41, "the route of the dead letters")
    *texts, binary = letters()
    assert {(it["topic"], it["body"]) for it in texts} == {(topic, "\x1b[2J")}
    assert (binary["body_base64"], binary["properties"]["KEYS"]) == ("/w==", "binary")
    assert b"\x1b" not in ullage.run("dead-letters", "list", "-g", group).stdout

    assert replay("--limit", 3) == 3
    assert letters("--limit", 2) == texts[3:5]
    # These letters have no id from their sender, so the brokers' index does not know them.
    assert replay("--id", texts[36]["id"]) == 1
    assert letters() == [*texts[3:36], *texts[37:], binary]
    assert [replay(), replay(), letters()] == [37, 0, []]
    again = ullage.json_lines("consume", "-g", group, "-t", topic, "--count", 41)
    assert {it["keys"] for it in again} == {"binary", *map(str, range(40))}
    assert {it["topic"] for it in again} == {topic}
    assert ullage.json("lag", "-g", group)["lag"] == 0
    assert len(ullage.read(unique("group"), topic)) == 41


def test_a_large_dead_letter_shows_its_start_under_every_codec(
    ullage, processes, cluster, topic, group, wait_until
):
    cluster.admin.create_topic(topic, 1)
    body = "0123456789" * 20_000
    for codec in "none", "zlib", "lz4", "zstd":
        flags = ("--property", "reject=1", "-X", f"compression={codec}")
        ullage.run("produce", "-t", topic, *flags, input=body.encode())
    member = start_member(processes, cluster, topic, group, **PATIENT)
    member.wait_until(lambda: member.stats()["totals"]["dead_lettered"] == 4, "dead letters")

    def shown():
        letters = ullage.json_lines("dead-letters", "list", "-g", group)
        return len(letters) == 4 and [(it.get("body"), it["partial"]) for it in letters]

    assert wait_until(shown, "their route") == [(body[: 64 << 10], True)] * 4


def test_a_broadcast_group_in_a_namespace_lags_by_its_slowest_member(
    ullage, processes, cluster, topic, group, tmp_path, wait_until
):
    (queue,) = cluster.admin.create_topic(f"shop%{topic}", 1, brokers=["broker-a"])
    fill(cluster.admin, f"shop%{topic}", queue, b"x", [{}] * 6 + [{"hold": "1"}] * 4)
    for holding in True, False:
        options = {"model": "broadcast", "offset_file": tmp_path / str(holding), **PATIENT}
        member = start_member(
            processes, cluster, topic, group, namespace="shop", holding=holding, **options
        )
    member.wait_until(lambda: len(member.events("message")) == 10, "every message")

    def lags():
        status = ullage.json("lag", "-g", group, "-X", "namespace=shop")
        return [(it["topic"], it["lag"], len(it["owners"])) for it in status["queues"]]

    wait_until(lambda: lags() == [(topic, 4, 2)], "the lag of the member that is held")


def test_allocation_by_traffic_gives_a_hot_queue_a_member_of_its_own(
    ullage, processes, cluster, topic, group, wait_until
):
    options = {"allocation": "traffic", "traffic_window_ms": 500, "quiet": True, **PATIENT}
    members = Group(
        cluster.admin.create_topic(topic, 3),
        lambda: start_member(processes, cluster, topic, group, **options),
    )
    members.join()
    members.join()
    wait_until(members.is_balanced, "three queues at each member")
    hot = members.queues[4]

    def is_alone():
        for queue in members.queues:
            fill(cluster.admin, topic, queue, b"x", [{}] * (200 if queue == hot else 25))
        shares = [member.owned() for member in members.running]
        return [hot] in shares and sum(map(len, shares)) == 6

    wait_until(is_alone, "the hot queue to be its owner's only one", 120)
    # The weights are the group's offsets on queues that do not exist, and must not show as lag.
    wait_until(lambda: ullage.json("lag", "-g", group)["lag"] == 0, "the group to catch up")

    # They outlast the members that measured them.
    members.close_all()
    members.join()
    members.join()
    wait_until(lambda: sorted(len(m.owned()) for m in members.running) == [1, 5], "the same split")
    assert not [error for member in members.everyone for error in member.events("error")]
