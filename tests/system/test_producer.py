"""The producer and the admin on the shared cluster."""

import zlib
from collections import defaultdict
from functools import partial

import pytest

from harness.admin import TOPIC_NOT_FOUND
from harness.sender import answered_requests, start_sender


@pytest.fixture
def sender(processes, cluster, topic):
    # These tests are not about deadlines, and other tests keep the brokers' cores busy.
    timeouts = {"send_timeout_ms": "60s", "request_timeout_ms": "30s"}
    return partial(start_sender, processes, cluster, topic, **timeouts)


def body(index, size):
    return (int(index).to_bytes(8) * size)[:size]


def test_100000_sends_put_the_same_number_on_every_queue(cluster, sender, topic, wait_until):
    cluster.admin.create_topic(topic, 4)
    # Starved of CPU, a sound broker can be slow enough to be avoided.
    ours = sender("async", count=100_000, quiet=1, send_slow_ms="10s", send_async_timeout_ms="5min")
    assert ours.finish() == []
    wait_until(lambda: sum(cluster.admin.max_offsets(topic).values()) >= 100_000, "dispatch")
    counts = cluster.admin.max_offsets(topic).values()
    assert len(counts) == 8
    assert all(abs(count - 12_500) <= 125 for count in counts), counts


def test_java_receives_every_kind_of_send_where_its_receipt_says(
    cluster, sender, java, topic, group
):
    cluster.admin.create_topic(topic, 2)
    kinds = [
        ("sync", 1, {}),
        ("sync", 101, {"json_headers": True}),
        ("async", 102, {"send_batch_max_bytes": 1}),
        ("batch", 103, {}),
        ("async", 104, {"send_linger_ms": 20, "send_batch_max_bytes": 2000}),
        ("sync", 5000, {"compression": "none"}),
        ("sync", 200_001, {"compression": "zlib"}),
        ("sync", 200_002, {"compression": "lz4"}),
        ("sync", 200_003, {"compression": "zstd"}),
    ]
    expected = set()
    for mode, size, options in kinds:
        sends = sender(mode, count=30, size=size, **options).finish()
        assert [send["result"] for send in sends] == ["Ok"] * 30
        for s in sends:
            crc = zlib.crc32(body(s["keys"], size))
            expected.add((s["id"], s["broker"], s["queue"], s["offset"], s["keys"], size, crc))
        # A batch takes neighbouring offsets of one queue, which single sends in turn never do.
        places = {int(s["keys"]): (s["broker"], s["queue"]) for s in sends}
        neighbours = sum(places[number] == places[number + 1] for number in range(29))
        assert (neighbours >= 10) == (mode == "batch" or "send_linger_ms" in options)
    assert sender("one_way", count=30, size=105).finish() == []

    consumer = java.consumer(topic, group)
    consumer.wait_until(lambda: len(consumer.events("message")) >= 300, "all messages")
    messages = consumer.events("message")
    names = ("id", "broker", "queue", "offset", "keys", "length", "crc32")
    assert {tuple(m[name] for name in names) for m in messages if m["length"] != 105} == expected
    assert sorted(int(m["keys"]) for m in messages if m["length"] == 105) == list(range(30))
    assert {(m["tags"], m["properties"]["城市"]) for m in messages} == {("已支付", "杭州")}
    flags = {record.sys_flag & 0x701 for record in cluster.admin.records(topic)}
    assert flags == {0, 0x101, 0x201, 0x301}


@pytest.mark.parametrize("queue_type", [None, "BatchCQ"])
def test_messages_that_share_a_request_are_stored_like_one_that_came_alone(
    cluster, sender, topic, wait_until, queue_type
):
    [queue] = cluster.admin.create_topic(topic, 1, brokers=["broker-a"], queue_type=queue_type)
    # One request at a time, so that the first message goes alone and others wait.
    ours = sender("async", count=500, send_in_flight_max=1, send_async_timeout_ms="5min")
    sends = ours.finish()
    assert [send["result"] for send in sends] == ["Ok"] * 500
    assert answered_requests(ours) < 500
    wait_until(lambda: cluster.admin.max_offsets(topic)[queue] == 500, "dispatch")
    records = cluster.admin.records(topic)
    assert [record.offset for record in records] == list(range(500))
    alone = records[0]
    assert "CLUSTER" in alone.properties
    for send in sends:
        record = records[send["offset"]]
        own = {"UNIQ_KEY": send["id"], "KEYS": send["keys"]}
        assert (record.body, record.sys_flag) == (body(send["keys"], 100), alone.sys_flag)
        assert record.properties == alone.properties | own


@pytest.mark.parametrize("options", [{}, {"send_linger_ms": 5}], ids=["single", "batched"])
def test_keys_go_where_javas_selector_puts_them_and_in_order(cluster, sender, java, topic, options):
    cluster.admin.create_topic(topic, 7)
    theirs = java.producer(topic, 200, sharding_keys=200, size=10).finish()
    place = {s["properties"]["__SHARDINGKEY"]: (s["broker"], s["queue"]) for s in theirs}
    assert len(set(place.values())) == 14

    offsets = defaultdict(dict)
    for send in sender("async", count=3000, sharding_keys=200, **options).finish():
        key = f"客户-{int(send['keys']) % 200}"
        assert (send["broker"], send["queue"]) == place[key]
        offsets[key][send["offset"]] = int(send["keys"])
    for stored in offsets.values():
        assert len(stored) == 15
        assert [stored[offset] for offset in sorted(stored)] == sorted(stored.values())


def test_a_delay_level_holds_the_message_back(cluster, sender, java, topic, group):
    cluster.admin.create_topic(topic, 1)
    consumer = java.consumer(topic, group)
    [send] = sender(count=1, delay_level=3).finish()
    [message] = consumer.wait_until(lambda: consumer.events("message"), "the message")
    assert (message["id"], message["properties"]["DELAY"]) == (send["id"], "3")
    # Every level of the test brokers is 1 s.
    assert message["start_us"] - send["start_us"] >= 990_000


def test_a_broker_without_timers_never_delivers_a_timed_message(cluster, sender, topic):
    cluster.admin.create_topic(topic, 1)
    [send] = sender(count=1, delay_ms=60_000).finish()
    assert (send["code"], send["possibly_stored"]) == ("Unsupported", False)
    assert ("RocketMQ 5" if cluster.state.is_4 else "timerWheelEnable") in send["error"]
    assert cluster.admin.records(topic) == []


def test_a_topic_exists_from_create_to_delete_and_no_send_revives_it(cluster, sender, topic):
    assert [send["code"] for send in sender(count=1).finish()] == ["TopicNotFound"]
    sender("create").finish()
    queues = cluster.admin.queues(topic)
    assert len(queues) == 8
    route = sender("route")
    route.finish()
    assert [(broker["name"], broker["master"]) for broker in route.events("broker")] == [
        (name, cluster.node(name).address) for name in ("broker-a", "broker-b")
    ]

    running = sender(rate=100)
    running.wait_until(lambda: running.events("send"), "a send")
    sender("delete").finish()
    running.wait_until(
        lambda: sum(s.get("code") == "TopicNotFound" for s in running.events("send")) >= 10,
        "sends to fail",
    )
    assert {cluster.admin.try_pull(topic, queue, 0).code for queue in queues} == {TOPIC_NOT_FOUND}


def test_a_send_creates_its_topic_if_the_option_asks(cluster, sender, topic, wait_until):
    [send] = sender(count=1, auto_create_topics=True).finish()
    records = wait_until(lambda: cluster.admin.records(topic), "the new topic")
    assert [record.properties["UNIQ_KEY"] for record in records] == [send["id"]]


def test_a_namespace_goes_before_the_topic(cluster, sender, topic, wait_until):
    sender("create", namespace="shop").finish()
    sender(count=1, namespace="shop").finish()
    assert len(wait_until(lambda: cluster.admin.records(f"shop%{topic}"), "the message")) == 1
    assert cluster.admin.queues(topic) == []
