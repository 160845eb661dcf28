"""Sends, their futures and their errors; the admin; and the mock's faults."""

import pickle
from datetime import datetime, timezone
from pathlib import Path

import pytest
from support import GROUP, PATIENCE, QUEUE, SEND, TOPIC, committed, fill, producer_of, wait_until

import ullage
from ullage import ErrorCode, OutgoingMessage, SendStatus
from ullage.testing import MockCluster


def test_a_flush_completes_futures_and_their_callbacks(producer):
    done = []
    futures = [producer.send_async(TOPIC, str(n), sharding_key="k") for n in range(300)]
    futures += producer.send_batch_async(
        OutgoingMessage(TOPIC, str(n), sharding_key="k", properties={"n": "1"}) for n in range(3)
    )
    for future in futures:
        future.add_done_callback(done.append)
        assert not future.cancel()
    producer.flush(PATIENCE)
    assert len(done) == 303
    assert [future.result(0).offset for future in futures] == list(range(303))


def test_a_futures_callback_may_send_and_close(cluster, producer):
    def go_on(_):
        producer.send_async(TOPIC, "second")
        producer.flush(PATIENCE)
        producer.close()
        closed.append(True)

    closed = []
    cluster.freeze_node("broker-a")
    producer.send_async(TOPIC, "first").add_done_callback(go_on)
    cluster.start_node("broker-a")
    wait_until(lambda: closed)
    assert cluster.message_count(TOPIC) == 2


def test_a_failed_send_says_why_and_survives_pickling(cluster, producer):
    cluster.fail_next("broker-a", SEND, 2, count=100, remark="too busy")
    error = producer.send_async(TOPIC, "x").exception(PATIENCE)
    for each in error, pickle.loads(pickle.dumps(error)):
        assert isinstance(each, ullage.UnavailableError)
        assert (each.code, each.retriable) == (ErrorCode.BROKER_BUSY, True)
        assert "too busy" in str(each)
        assert not each.possibly_stored
    cluster.clear_faults()
    cluster.fail_next("broker-a", SEND, 10)
    assert producer.send(TOPIC, "x").status is SendStatus.FLUSH_DISK_TIMEOUT


def test_an_unanswered_send_is_possibly_stored(cluster, producer):
    producer.send(TOPIC, "connects")
    cluster.delay_next("broker-a", SEND, PATIENCE, count=100)
    producer.set("send_timeout_ms", 3000)
    with pytest.raises(TimeoutError) as caught:
        producer.send(TOPIC, "x")
    assert caught.value.possibly_stored
    future, stored = producer.send_async(TOPIC, "x"), cluster.message_count(TOPIC)
    wait_until(lambda: future.done() or cluster.message_count(TOPIC) > stored)
    producer.set("send_async_timeout_ms", 10)
    assert future.exception(PATIENCE).possibly_stored


def test_a_full_buffer_refuses_and_a_close_ends_the_rest(cluster, address):
    producer = producer_of(address, send_buffer_bytes=16384, compression="none")
    cluster.freeze_node("broker-a")
    futures = []
    with pytest.raises(ullage.BufferFullError):
        for _ in range(100):
            futures.append(producer.send_async(TOPIC, b"x" * 2000, wait=0.06))
    with pytest.raises(ullage.TimedOutError):
        producer.close(0)
    assert {type(future.exception(PATIENCE)) for future in futures} == {ullage.ClosedError}


def test_delayed_and_one_way_messages_arrive(producer, consume):
    consumer = consume()
    producer.send(TOPIC, "level", delay_level=3)
    producer.send(TOPIC, "delay", delay=0.05)
    producer.send(TOPIC, "time", deliver_at=datetime.now(timezone.utc))
    producer.send_one_way(TOPIC, "one way", queue=producer.queues(TOPIC)[0])
    messages = consumer.messages(idle_timeout=PATIENCE)
    received = [next(messages) for _ in range(4)]
    consumer.settle(received)
    assert {message.body for message in received} == {b"level", b"delay", b"time", b"one way"}
    assert "uncollected" in producer.stats()
    assert "# TYPE" in producer.metrics()


@pytest.mark.parametrize(
    ("body", "fields", "kind", "words"),
    [
        (5, {}, TypeError, "bytes or a str"),
        (b"", {}, ValueError, "empty"),
        (b"x", {"tag": "a"}, TypeError, "no field 'tag'; it has tags"),
        (b"x", {"keys": ["a b"]}, ValueError, "space"),
        (b"x", {"properties": {"n": 1}}, TypeError, "property 'n' must be a str"),
        (b"x", {"properties": {"n": "a\0b"}}, ValueError, "zero character"),
        (b"x", {"queue": QUEUE._replace(topic="other")}, ValueError, "not a Queue of the topic"),
        (b"x", {"delay_level": 2**32 + 1}, ValueError, "delay_level"),
    ],
)
def test_a_bad_message_is_named_and_not_sent(cluster, producer, body, fields, kind, words):
    for send in producer.send, producer.send_async:
        with pytest.raises(kind, match=words):
            send(TOPIC, body, **fields)
    producer.flush(PATIENCE)
    assert cluster.message_count(TOPIC) == 0


def test_the_admin_steers_a_group(cluster, address, consume):
    fill(address, 3)
    with consume() as consumer:
        assert consumer.poll(PATIENCE)[0].dead_letter()
    with ullage.Admin(name_servers=address) as admin:
        admin.set("request_timeout_ms", PATIENCE * 1000)
        assert admin.group_status(GROUP)["lag"] == 2
        assert [row["offset"] for row in admin.reset_offsets(GROUP, TOPIC, "last")] == [3]
        assert committed(cluster) == 3
        assert [letter["body"] for letter in admin.dead_letters(GROUP)] == ["0"]
        assert (admin.replay_dead_letters(GROUP), admin.dead_letters(GROUP)) == (1, [])
        assert admin.resize_topic(TOPIC, 2)["finished"]
        assert admin.route(TOPIC)[0]["write_queues"] == 2
        assert admin.resize_topic(TOPIC, 1, force=True)["finished"]
        admin.delete_topic(TOPIC)
        with pytest.raises(ullage.NotFoundError):
            admin.route(TOPIC)
    with pytest.raises(ullage.ClosedError):
        admin.route(TOPIC)


def test_the_manuals_example_of_a_test_passes(ullage_cluster):
    manual = (Path(__file__).resolve().parents[3] / "docs/python.md").read_text()
    names = {}
    section = manual.split("## Testing your code")[1]
    exec(section.split("```python")[1].split("```")[0], names)  # noqa: S102
    names["test_a_busy_broker_is_tried_again"](ullage_cluster)


def test_the_mock_has_the_shape_and_the_faults_that_it_is_given():
    with MockCluster(brokers=2, slaves=1, name_servers=2, version=4) as cluster:
        cluster.create_topic(TOPIC, 1)
        cluster.stop_node("broker-a")
        cluster.cut_connections("broker-b-slave")
        cluster.stop_node("name-server-2")
        with producer_of(cluster.name_servers) as producer:
            assert {producer.send(TOPIC, "x").queue.broker for _ in range(4)} == {"broker-b"}
            with pytest.raises(ullage.UllageError) as caught:
                producer.send(TOPIC, "x", delay=1)
        assert caught.value.code is ErrorCode.UNSUPPORTED
        assert cluster.committed_offset(GROUP, QUEUE._replace(broker="broker-b")) is None
        cluster.delete_topic(TOPIC)
    cluster.close()
    with pytest.raises(ullage.ClosedError):
        cluster.create_topic(TOPIC)


def test_a_missing_topic_shows_in_events_the_log_health_and_metrics(address, consume, caplog):
    events = []
    with producer_of(address, on_event=events.append, instance_name="checkout") as producer:
        with pytest.raises(ullage.NotFoundError):
            producer.send("missing", "order")
        health = producer.health()
        assert (health["ready"], health["problems"][0]["cause"]) == (False, "TopicNotFound")
        page = ullage.metrics(consume(), producer, consume())
    assert [event.error.code for event in events] == [ullage.ErrorCode.TOPIC_NOT_FOUND]
    assert events[0].text in caplog.text
    assert producer.health()["live"] is False
    assert 'client="checkout",cause="TopicNotFound"} 1' in page
    assert page.count("# TYPE ullage_consumer_rebalances_total") == 1
    assert page.count("ullage_consumer_rebalances_total{") == 2
    with pytest.raises(TypeError, match="list"):
        ullage.metrics([producer])
