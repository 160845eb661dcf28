"""`ullage find` on real clusters, beside `mqadmin`."""

import re
from functools import partial

import pytest

from harness.backlog import fill
from harness.command_line import CommandLine
from harness.groups import PATIENT
from harness.member import start_member
from harness.mqadmin import MqAdmin

ALL_TOPICS, ALL_OFFSETS, ALL_GROUPS = 21, 43, 201


@pytest.fixture
def ullage(built, processes, cluster):
    return CommandLine(built.command, processes, cluster.name_servers)


@pytest.fixture
def find(ullage, topic):
    return partial(ullage.json_lines, "find", "-t", topic)


@pytest.mark.parametrize("sender", ["java", "ullage"])
def test_look_ups_agree_with_mqadmins(
    ullage, find, processes, cluster, java, topic, wait_until, sender
):
    def described(command, *flags):
        lines = re.findall(r"(?m)^([\w ]+):\s+(.*?)\s*$", mqadmin(command, *flags))
        return tuple(dict(lines)[name] for name in ("Topic", "Queue ID", "Queue Offset", "Keys"))

    # Its queryMsgByUniqueKey works only once in a JVM, so no other test may share this one.
    mqadmin = MqAdmin(cluster, processes)
    cluster.admin.create_topic(topic, 2)
    if sender == "java":
        (send,) = java.producer(topic, 1, size=5000, compressible=True, batch_size=1).finish()
        key, bodies = send["keys"], ["\0" * 5000]
    else:
        ullage.run("produce", "-t", topic, "--keys", "ours too", input=b"1\n2\n3\n4\n5\n")
        key, bodies = "too", list("12345")
    wait_until(lambda: sorted(it["body"] for it in find("--key", key)) == bodies, "the index")
    found = find("--key", key)
    rows = map(str.split, mqadmin("queryMsgByKey", "-t", topic, "-k", key).splitlines())
    theirs = sorted(row[:3] for row in rows if len(row) >= 3 and row[1].isdigit())
    assert sorted([it["id"], str(it["queue"]), str(it["offset"])] for it in found) == theirs

    message = found[-1]
    assert find("--id", message["id"].lower()) == [message]
    assert find("--offset-id", message["offset_id"]) == [message]
    ours = topic, str(message["queue"]), str(message["offset"]), f"[{message['keys']}]"
    assert described("queryMsgByUniqueKey", "-t", topic, "-i", message["id"]) == ours
    about = () if cluster.state.is_4 else ("-t", topic)
    assert described("queryMsgById", *about, "-i", message["offset_id"]) == ours


def test_every_match_of_a_burst_is_found_and_no_key_with_the_same_hash(
    find, cluster, topic, wait_until
):
    queues = cluster.admin.create_topic(topic, 2)
    # One batch is stored in one millisecond, so no page of 64 can end within it.
    for queue in queues * 2:
        fill(cluster.admin, topic, queue, b"x", [{"KEYS": "Aa"}, {"KEYS": "BB"}] * 100)
    for queue in queues * 40:
        cluster.admin.send(topic, queue, b"x", {"KEYS": "other Aa"})
    wait_until(lambda: len(find("--key", "other")) == 160, "the index")

    found = find("--key", "Aa")
    wanted = [
        (*queue, offset) for queue in queues for offset in [*range(0, 400, 2), *range(400, 440)]
    ]
    assert sorted((it["broker"], it["queue"], it["offset"]) for it in found) == wanted
    times = [it["stored_ms"] for it in found]
    assert times == sorted(times)
    assert [it["stored_ms"] for it in find("--key", "Aa", "--limit", 70)] == times[-70:]
    between = find("--key", "Aa", "--since", times[150], "--until", times[850])
    assert between == [it for it in found if times[150] <= it["stored_ms"] <= times[850]]


def test_each_state_is_told_with_its_trace(
    ullage, find, processes, cluster, topic, group, wait_until
):
    def states():
        return {it["body"]: it["state"] for it in find("--key", "k", "-g", group)}

    cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    fates = {"plain": "x=1", "mended": "failures=1", "rejected": "reject=1", "failing": "fail=1"}
    for body, fate in fates.items():
        flags = "--keys", "k", "--tags", "paid", "--property", fate, "-X", "trace=true"
        ullage.run("produce", "-t", topic, *flags, input=body.encode())
    ullage.run("produce", "-t", topic, "--keys", "k", "--tags", "void", input=b"unwanted")
    options = {"failing": True, "max_retries": 1000, "trace": True, **PATIENT}
    member = start_member(processes, cluster, f"{topic}:paid", group, **options)
    member.wait_until(member.owned, "the queue")
    wanted = {"plain": "consumed", "mended": "consumed", "rejected": "dead"}
    wanted |= {"failing": "retrying", "unwanted": "filtered"}
    wait_until(lambda: states() == wanted, f"the states {wanted}")
    member.close_input()
    member.wait()

    def trace():
        steps = find("--key", "k", "-g", group)[1]["trace"]
        return [(it["kind"], it["attempt"], it["succeeded"]) for it in steps]

    steps = [("send", None, True), ("attempt", 1, False), ("attempt", 2, True)]
    wait_until(lambda: trace() == steps, "the trace")
    assert "attempt 2" in ullage.run("find", "-t", topic, "--key", "k", "-g", group).stdout.decode()

    ullage.run("produce", "-t", topic, "--keys", "k", input=b"late")
    wait_until(lambda: states().get("late") == "waiting", "the late message")
    (letter,) = ullage.json_lines("dead-letters", "list", "-g", group)
    replay = "dead-letters", "replay", "-g", group, "--id", letter["id"]
    assert ullage.json(*replay) == {"replayed": 1}
    wait_until(lambda: states()["rejected"] == "retrying", "the replay")
    assert "no dead letter" in ullage.error(*replay)


def test_the_broker_judges_a_filter_on_properties(ullage, find, cluster, topic, group, wait_until):
    (queue,) = cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    fill(cluster.admin, topic, queue, b"x", [{"KEYS": "k", "n": n} for n in "191"])
    member = ullage.start("consume", "-g", group, "-t", topic, "--sql", "n > 5", "-X", "from=first")
    member.wait_until(lambda: member.stdout, "the message")
    wanted = ["filtered", "consumed", "filtered"]
    wait_until(lambda: [it["state"] for it in find("--key", "k", "-g", group)] == wanted, "states")


def test_looking_leaves_the_brokers_as_they_were(ullage, find, cluster, topic, group, unique):
    def held():
        """Other tests use the cluster too, so only what could be ours is compared."""
        ours = f"{topic}|{group}|{stranger}|(?i:ullage)"
        tables = {ALL_TOPICS: "topicConfigTable", ALL_GROUPS: "subscriptionGroupTable"}
        return {
            (broker, code, name): value
            for broker in ("broker-a", "broker-b")
            for code, table in {**tables, ALL_OFFSETS: "offsetTable"}.items()
            for name, value in cluster.admin.call(broker, code).json()[table].items()
            if re.search(ours, name)
        }

    stranger = unique("group")
    cluster.admin.create_topic(topic, 2)
    ullage.run("produce", "-t", topic, "--keys", "k", "--count", 200)
    ullage.read(group, topic, "--count", 50)
    before = held()
    assert ("broker-a", ALL_GROUPS, group) in before

    states = [it["state"] for it in find("--key", "k", "-g", group)]
    assert (states.count("consumed"), states.count("waiting")) == (50, 150)
    assert len(ullage.json_lines("peek", "-t", topic)) == 200
    assert ullage.json("group", "show", "-g", group)["topics"] == [topic]
    ullage.run("reset", "-g", stranger, "-t", topic, "--to", "last", "--dry-run")
    ullage.error("group", "show", "-g", stranger)
    ullage.error("find", "-t", topic, "--key", "k", "-g", stranger)
    assert held() == before
