"""C programs on real brokers, with the official Java client as the other side."""

import random
import zlib
from operator import itemgetter

import pytest

from harness.backlog import fill
from harness.groups import PATIENT, queue_of
from harness.native import compile_program
from harness.sender import start_sender

content = itemgetter("keys", "tags", "length", "crc32", "broker", "queue", "offset")
COMPRESSED = {0x101, 0x201, 0x301}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return compile_program("examples/consumer.c", tmp_path_factory.mktemp("example"))


def options(cluster, **more):
    fixed = {"name_servers": cluster.name_servers, "client_ip": "127.0.0.1", "from": "first"}
    return [f"{name}={value}" for name, value in {**fixed, **PATIENT, **more}.items()]


def start_example(example, processes, cluster, group, topic, **more):
    return processes.start(example, cluster.name_servers, group, topic, *options(cluster, **more))


def codecs(records):
    return {record.sys_flag & 0x701 for record in records} - {0}


def test_the_example_receives_100000_messages_from_java_byte_for_byte(
    example, cluster, java, processes, topic, group
):
    admin, count = cluster.admin, 100_000
    admin.create_topic(topic, 4)
    ours = start_example(example, processes, cluster, group, topic, batch_size=32, concurrency=4)
    sent = java.producer(topic, count).finish()
    assert [send["result"] for send in sent] == ["SEND_OK"] * count
    ours.wait_until(lambda: len(ours.json_lines()) >= count, "every message", 300)
    assert ours.stop() == 0
    assert sorted(map(content, ours.json_lines())) == sorted(map(content, sent))
    assert admin.group_offsets(group, topic) == admin.max_offsets(topic)
    assert admin.members(group) == []

    large = [send for send in sent if send["length"] >= 4096]
    assert max(send["length"] for send in large) > 500_000
    assert (
        codecs(next(admin.pull(topic, queue_of(s), s["offset"])) for s in large[:30]) == COMPRESSED
    )
    assert {"已支付", "shipped🚀"} < {send["tags"] for send in sent}


def test_java_receives_what_c_sends_byte_for_byte(cluster, java, processes, topic, group, tmp_path):
    cluster.admin.create_topic(topic, 2)
    sender, dice, expected = compile_program("tests/c/sender.c", tmp_path), random.Random(1), []
    for codec in ("zlib", "lz4", "zstd"):
        with (tmp_path / codec).open("wb") as file:
            for n, size in enumerate([*range(1, 200), 4096, 30_000, 1 << 20]):
                # Half of it is zeros, so that compressing pays.
                body = dice.randbytes(size // 2).ljust(size, b"\0")
                file.write(f"已支付 订单-{codec}-{n} {size}\n".encode() + body)
                expected.append((f"订单-{codec}-{n}", "已支付", size, zlib.crc32(body)))
        settings = "\n".join(options(cluster, compression=codec, send_timeout_ms="60s"))
        assert processes.start(sender, settings, topic, tmp_path / codec).wait() == 0

    theirs = java.consumer(topic, group)
    theirs.wait_until(lambda: len(theirs.events("message")) >= len(expected), "every message")
    assert sorted(content(message)[:4] for message in theirs.events("message")) == sorted(expected)
    assert codecs(cluster.admin.records(topic)) == COMPRESSED


def test_a_killed_member_and_restarted_servers_lose_nothing_and_every_queue_flows_again(
    example, replicated_cluster, processes, topic, group, wait_until
):
    cluster = replicated_cluster
    cluster.admin.create_topic(topic, 2)
    quick = {"route_refresh_interval_ms": 500}
    load = start_sender(processes, cluster, topic, "async", rate=100, **quick)
    members = [start_example(example, processes, cluster, group, topic, **quick) for _ in range(3)]

    def handled(some):
        return [line for member in some for line in member.json_lines()]

    def wait_until_flowing(running):
        """Each queue gets a message later than any it has now, and each member takes part."""
        ends = cluster.admin.max_offsets(topic)

        def flows():
            lines = [member.json_lines() for member in running]
            recent = [
                {queue_of(m) for m in own if m["offset"] >= ends[queue_of(m)]} for own in lines
            ]
            return all(recent) and set().union(*recent) == set(ends)

        wait_until(flows, "every queue to flow", 120)

    wait_until_flowing(members)
    members[0].kill()
    wait_until_flowing(members[1:])
    try:
        cluster.kill("broker-a")
    finally:
        cluster.restart("broker-a")
        cluster.wait_ready()
    wait_until_flowing(members[1:])
    cluster.restart("name-server-1")
    cluster.wait_ready()
    # Only the new name server can tell of these queues.
    assert len(cluster.admin.create_topic(topic, 3)) == 6
    wait_until_flowing(members[1:])

    load.close_input()
    confirmed = {send["keys"] for send in load.finish() if send["result"] != "FAILED"}
    stored = {record.properties["KEYS"] for record in cluster.admin.records(topic)}
    wait_until(lambda: confirmed | stored <= {m["keys"] for m in handled(members)}, "every message")
    assert [member.stop() for member in members[1:]] == [0, 0]


@pytest.mark.parametrize(
    ("threshold", "blocked", "gauge", "unit"),
    [
        ("queue_max_messages", "all", "held_messages", 1),
        ("queue_max_bytes", "all", "held_bytes", 10_000),
        ("queue_max_span", "first", "span", 1),
    ],
)
def test_pulling_stops_at_a_threshold_until_its_setter_raises_it(
    cluster, processes, topic, group, tmp_path, threshold, blocked, gauge, unit
):
    size, depth = 10_000, 400
    [queue] = cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    fill(cluster.admin, topic, queue, bytes(size), [{}] * depth)
    # No timer comes to the rescue, so only the setter can resume the pulls.
    timers = dict.fromkeys(["rebalance_interval_ms", "route_refresh_interval_ms"], "1h")
    settings = "\n".join(options(cluster, group=group, **timers, **{threshold: 20 * unit}))
    ours = processes.start(compile_program("tests/c/blocked.c", tmp_path), settings, topic, blocked)

    def ask(line=""):
        before = len(ours.json_lines())
        ours.write(f"{line}\n")
        return ours.wait_until(lambda: ours.json_lines()[before:], "an answer")[0]

    def stopped_at(messages):
        answer = ask()
        for state in answer["stats"]["queues"]:
            if state["topic"] == topic and state["pull_limit"] == threshold:
                return state[gauge] >= messages * unit and answer | state

    for messages in (20, 200):
        ask(f"{threshold} {messages * unit}")
        state = ours.wait_until(lambda limit=messages: stopped_at(limit), f"a stop at {messages}")
        assert state[gauge] <= (messages + (unit > 1)) * unit * 1.03
        # The span bounds delivery, and a pull may run one reply ahead of it.
        assert (messages - 5) * size < state["received_bytes"] < (messages + 40) * size
    ours.close_input()
    assert ours.wait() == 0
