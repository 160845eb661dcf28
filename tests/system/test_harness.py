"""The equipment itself, with Java at both ends."""

import signal
from collections import defaultdict
from operator import itemgetter

from harness.children import Children
from harness.processes import process_state, send_signal, start_detached

content = itemgetter("keys", "tags", "length", "crc32", "broker", "queue", "offset")


def test_java_consumer_logs_what_java_producer_sent(cluster, java, topic, group, wait_until):
    queues = cluster.admin.create_topic(topic, 3)
    sent = java.producer(topic, 500).finish()
    assert [send["result"] for send in sent] == ["SEND_OK"] * 500

    records = cluster.admin.records(topic)
    assert sorted(r.properties["KEYS"] for r in records) == sorted(s["keys"] for s in sent)
    assert {r.sys_flag & 0x700 for r in records if r.sys_flag & 1} == {0x100, 0x200, 0x300}

    consumer = java.consumer(topic, group, shutdown_wait_ms=5000)
    consumer.wait_until(lambda: len(consumer.events("message")) >= 500, "all messages")
    consumer.wait_until(lambda: consumer.owned() == queues, "all queues")
    assert cluster.admin.members(group) == [consumer.events("started")[0]["client_id"]]
    assert consumer.stop() == 0
    assert sorted(map(content, consumer.events("message"))) == sorted(map(content, sent))
    wait_until(
        lambda: cluster.admin.group_offsets(group, topic) == cluster.admin.max_offsets(topic),
        "the final commit",
    )
    assert cluster.admin.members(group) == []


def test_sharding_keys_reach_an_orderly_consumer_in_order(cluster, java, topic, group):
    cluster.admin.create_topic(topic, 2)
    java.producer(topic, 200, rate=200, sharding_keys=10, timeout_ms=30_000).finish()
    consumer = java.consumer(topic, group, orderly=True, slow_ms=20, slow_percent=10)
    consumer.wait_until(lambda: len(consumer.events("message")) >= 200, "all messages")
    consumer.close_input()
    assert consumer.wait() == 0

    sequences = defaultdict(list)
    for message in consumer.events("message"):
        properties = message["properties"]
        sequences[properties["__SHARDINGKEY"]].append(int(properties["sequence"]))
    assert list(sequences.values()) == [list(range(20))] * 10


def test_a_detached_process_ends_with_its_lifetime_even_if_frozen(tmp_path, wait_until):
    process = start_detached(["sleep", "60"], tmp_path / "log", lifetime=2)
    send_signal(*process, signal.SIGSTOP)
    assert process_state(*process)
    wait_until(lambda: process_state(*process) in (None, "Z"), "the end of its lifetime", 30)


def test_a_reused_directory_shows_no_output_of_an_earlier_run(tmp_path):
    for run in range(2):
        with Children(tmp_path) as children:
            child = children.start("echo", f'{{"run": {run}}}')
            assert child.wait() == 0
            assert child.json_lines() == [{"run": run}]
