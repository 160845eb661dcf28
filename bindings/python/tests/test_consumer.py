"""Messages, polls, handlers, events and options."""

import logging
import os
import pickle
import select
import threading
from datetime import datetime, timedelta, timezone

import pytest
from support import GROUP, PATIENCE, QUEUE, TOPIC, committed, consumer_of, fill, wait_until

import ullage
from ullage import ErrorCode, EventKind, Outcome


def test_bodies_of_every_size_arrive_whole_in_one_batch(producer, consume):
    bodies = [os.urandom(size) for size in (1, 512, 513, 3 << 20, 7)] + [b"z" * 100_000]
    bodies += [os.urandom(2000) for _ in range(20)]
    for body in bodies:
        producer.send(TOPIC, body)
    consumer = consume(batch_size=len(bodies), batch_wait_ms=PATIENCE * 1000)
    messages = consumer.poll(PATIENCE)
    assert [message.body for message in messages] == bodies
    assert consumer.settle(messages) == len(bodies)


def test_a_message_has_what_was_sent(producer, consume):
    fields = {"tags": "paid", "keys": ["a", "b"], "properties": {"città": "Köln"}, "flag": -7}
    sent = producer.send(TOPIC, "grüß", **fields)
    producer.send(TOPIC, memoryview(b"bare"))
    consumer = consume()
    [full], [bare] = consumer.poll(PATIENCE), consumer.poll(PATIENCE)
    assert (full.body.decode(), full.tags, full.keys, full.flag) == ("grüß", "paid", ["a", "b"], -7)
    assert (full.id, full.queue, full.properties["città"]) == (sent.id, QUEUE, "Köln")
    assert (bare.body, bare.tags, bare.keys, bare.offset) == (b"bare", "", [], 1)
    assert sent.id in repr(full)
    assert [full.ack(), full.retry(), bare.ack()] == [True, False, True]


def test_each_outcome_has_its_effect(cluster, address, consume):
    fill(address, 1)
    consumer, attempts = consume(), []
    for settle in ullage.Message.release, lambda each: each.retry(1), ullage.Message.dead_letter:
        [message] = consumer.poll(PATIENCE)
        attempts.append(message.attempt)
        assert settle(message)
    consumer.close()
    assert attempts == [1, 1, 2]
    assert cluster.message_count(f"%DLQ%{GROUP}") == 1


def test_a_message_of_another_consumer_is_refused(address, consume):
    fill(address, 1)
    ours, theirs = consume(), consume(group="audit")
    own, foreign = ours.poll(PATIENCE), theirs.poll(PATIENCE)
    with pytest.raises(ullage.InvalidError, match="another consumer"):
        ours.settle(foreign)
    assert (ours.settle(own), theirs.settle(foreign)) == (1, 1)


def test_a_close_reports_unsettled_messages_once_and_hides_no_exception(address, caplog):
    fill(address, 1)
    consumer = consumer_of(address, drain_timeout_ms=0)
    assert consumer.poll(PATIENCE)
    with pytest.raises(ullage.TimedOutError, match="1 messages unsettled"):
        consumer.close()
    consumer.close()
    with pytest.raises(KeyError), consumer_of(address, drain_timeout_ms=0) as consumer:
        raise KeyError(consumer.poll(PATIENCE))
    assert "1 messages unsettled" in caplog.text


def test_the_consumer_can_be_selected_on(address, consume):
    consumer = consume()
    fill(address, 1)
    while not (messages := consumer.poll(0)):
        assert select.select([consumer], [], [], PATIENCE)[0]
    assert consumer.settle(messages) == 1


def test_filters_by_a_list_of_tags_and_by_sql(producer, consume):
    for n, tag in enumerate("abc"):
        producer.send(TOPIC, tag, tags=tag, properties={"n": str(n)})
    for group, expected in ("tags", b"b"), ("sql", b"c"):
        consumer = consume(group=group)
        consumer.pause()
        if group == "tags":
            consumer.subscribe(TOPIC, ["b", "x"])
        else:
            consumer.subscribe_sql(TOPIC, "n > 1")
        wait_until(consumer.assignment)
        consumer.seek(TOPIC, "first")
        consumer.resume()
        with next(iter(consumer)) as message:
            assert message.body == expected


@pytest.mark.parametrize(
    "verdict", [Outcome.RETRY, False, 0, 1, "ok", KeyError(), SystemExit()], ids=repr
)
def test_a_handler_that_does_not_succeed_means_retry(address, consume, caplog, verdict):
    def handle(message):
        if message.attempt == 2:
            return consumer.close()
        if isinstance(verdict, BaseException):
            raise verdict
        return verdict

    fill(address, 1)
    consumer = consume()
    consumer.run(handle)
    totals = consumer.stats()["totals"]
    assert (totals["retried"], totals["acknowledged"]) == (1, 1)
    assert ("a failed attempt" in caplog.text) == (verdict is not Outcome.RETRY)


@pytest.mark.parametrize("verdict", [None, True, Outcome.ACK], ids=repr)
@pytest.mark.parametrize("run", [ullage.Consumer.run, ullage.Consumer.run_batches])
def test_a_handler_that_succeeds_acknowledges(cluster, address, consume, run, verdict):
    def handle(_):
        consumer.close()
        return verdict

    fill(address, 1)
    consumer = consume()
    run(consumer, handle)
    assert (consumer.stats()["totals"]["acknowledged"], committed(cluster)) == (1, 1)


def test_a_failure_in_an_ordered_batch_is_not_overtaken(address, consume):
    def handle(message):
        seen.append(int(message.body))
        if message.body == b"9":
            consumer.close()
        return Outcome.RETRY if seen == [0, 1, 2] else None

    fill(address, 10)
    consumer, seen = consume(ordering="queue", batch_size=10, retry_pause_ms=1), []
    consumer.run(handle)
    assert seen == [0, 1, 2, *range(2, 10)]


def test_a_batch_handler_settles_what_has_no_outcome_of_its_own(cluster, address, consume):
    def handle(messages):
        messages[1].dead_letter()
        sizes.append(len(messages))
        consumer.close()

    fill(address, 4)
    consumer, sizes = consume(batch_size=4), []
    consumer.run_batches(handle)
    assert (sizes, committed(cluster), cluster.message_count(f"%DLQ%{GROUP}")) == ([4], 4, 1)


def test_handlers_run_side_by_side_up_to_a_live_limit(address, consume):
    def handle(message):
        running.append(message)
        go_on.wait(PATIENCE)

    fill(address, 40)
    consumer, running, go_on = consume(), [], threading.Event()
    consumer.start(handle)
    for limit in 20, 25:
        wait_until(lambda limit=limit: len(running) >= limit)
        assert consumer.stats()["in_flight_batches"] == limit
        consumer.concurrency = 25
    go_on.set()
    wait_until(lambda: len(running) == 40)


def test_a_coroutine_function_is_no_handler(consume):
    async def handle(message):
        pass

    with pytest.raises(TypeError, match="coroutine"):
        consume().start(handle)


def test_events_reach_logging_and_outlive_a_failing_callback(consume, caplog):
    def on_event(event):
        events.append(event)
        raise KeyError

    caplog.set_level(logging.INFO, "ullage")
    events = []
    consumer = consume(on_event=on_event)
    consumer.subscribe("no%such%s")
    wait_until(lambda: any(event.error for event in events) and QUEUE in consumer.assignment())
    consumer.close()
    [error, *_] = [event for event in events if event.kind is EventKind.ERROR]
    assert isinstance(error.error, ullage.NotFoundError)
    assert ("ullage", logging.WARNING, error.text) in caplog.record_tuples
    about_queue = [event.kind for event in events if QUEUE in event.queues]
    assert about_queue == [EventKind.ASSIGNED, EventKind.REVOKED]


def test_a_revoked_queue_is_committed_after_the_callback(cluster, address, consume):
    def on_event(event):
        if event.kind is EventKind.REVOKED and QUEUE in event.queues:
            wait_until(lambda: "releasing" in str(consumer.stats()))
            at_revocation.append(committed(cluster))

    fill(address, 1)
    at_revocation = []
    consumer = consume(on_event=on_event, commit_interval_ms=600_000)
    consumer.settle(consumer.poll(PATIENCE))
    consumer.close()
    assert (at_revocation, committed(cluster)) == ([0], 1)


def test_a_function_allocates_even_after_it_has_failed(cluster, consume, caplog):
    def allocate(queues, members, own_index):
        if queues[0].topic == TOPIC:
            asked.append(members[own_index])
            assert len(asked) > 1
        return queues[1:]

    cluster.create_topic(TOPIC, 3)
    asked = []
    quick = {"rebalance_interval_ms": 100, "drain_timeout_ms": 500, "request_timeout_ms": 3000}
    consumer = consume(allocate=allocate, **quick)
    wait_until(lambda: [queue.id for queue in consumer.assignment()] == [1, 2])
    assert asked[0] == consumer.client_id
    assert "a callback failed" in caplog.text


def test_leaving_from_a_loop_commits_what_it_finished(cluster, address, consume):
    fill(address, 100)
    consumer = consume()
    for message in consumer:
        with message:
            if message.body == b"50":
                consumer.leave(PATIENCE)
                break
    assert (committed(cluster), consumer.assignment()) == (50, [])
    consumer.rejoin()
    with next(iter(consumer)) as message:
        assert message.body == b"50"


def test_options_take_pythons_values_and_a_file(consume, tmp_path):
    file = tmp_path / "ullage.properties"
    file.write_bytes(b"\xef\xbb\xbfpullThresholdSizeForQueue = 3\r\nqueue_max_span=1\r\n")
    consumer = consume(
        config_file=file,
        queue_max_span=2e3,
        json_headers=True,
        batch_wait_ms=timedelta(seconds=1.5),
        topic_weight={"a": 2, "b": 3},
        machine_rooms=["x", "y"],
        from_=datetime(2026, 1, 1, tzinfo=timezone.utc),
        zone=None,
    )
    names = "json_headers batch_wait_ms topic_weight machine_rooms from"
    assert [*map(consumer.get, names.split())] == [
        "true",
        "1500ms",
        "a=2,b=3",
        "x,y",
        "1767225600000",
    ]
    assert (consumer.queue_max_bytes, consumer.queue_max_span) == (3 << 20, 2000)


def test_thresholds_are_properties(consume):
    consumer = consume()
    assert (consumer.memory_budget_bytes, consumer.concurrency) == (64 << 20, 20)
    consumer.memory_budget_bytes, consumer.concurrency = " 2 mib", "AUTO"
    consumer.rate_limit_messages, consumer.batch_size = 0.5, 7
    assert (consumer.concurrency, consumer.rate_limit_messages) == ("auto", 0.5)
    assert consumer.stats()["memory_budget_bytes"] == consumer.memory_budget_bytes == 2 << 20
    assert consumer.batch_size == 7
    assert f'group="{GROUP}"' in consumer.metrics()
    assert consumer.health()["live"] is True
    with pytest.raises(AttributeError):
        consumer.queue_max_mesages = 5


@pytest.mark.parametrize(
    ("misuse", "kind", "words"),
    [
        (lambda consumer: consumer.subscribe("orders\0x"), ValueError, "zero character"),
        (lambda consumer: consumer.subscribe(b"orders"), TypeError, "must be a str"),
        (lambda consumer: consumer.subscribe("\udc80"), ValueError, "not valid Unicode"),
        (lambda consumer: consumer.subscribe(TOPIC, []), ValueError, "empty"),
        (lambda consumer: consumer.poll(-1), ValueError, "0 or more"),
        (lambda consumer: consumer.poll(float("nan")), ValueError, "0 or more"),
        (lambda consumer: consumer.poll("1"), TypeError, "seconds"),
        (lambda consumer: consumer.pause(QUEUE._replace(id=2**32)), ValueError, "must be from"),
        (lambda consumer: consumer.seek(TOPIC, "start"), ValueError, '"first"'),
        (lambda consumer: consumer.set("group", "other"), ValueError, "group"),
        (lambda consumer: consumer.set("weight", object()), TypeError, "weight"),
        (lambda consumer: consumer.messages(read_ahead=0), ValueError, "read_ahead"),
        (pickle.dumps, TypeError, "cannot be pickled"),
    ],
)
def test_bad_input_is_named(consume, misuse, kind, words):
    with pytest.raises(kind, match=words):
        misuse(consume())


def test_a_missing_option_is_named():
    with pytest.raises(ullage.InvalidError, match="name_servers") as caught:
        ullage.Consumer(group=GROUP)
    assert caught.value.code is ErrorCode.INVALID_OPTION


def test_a_listener_says_where_a_queue_starts_and_is_asked_again_if_it_fails(address, caplog):
    def listen(event):
        if event.kind == EventKind.ASSIGNED:
            asked.append(event.queues)
            if len(asked) == 1:
                raise ConnectionError("the database is down")
            consumer.seek(QUEUE, 7)

    fill(address, 10)
    asked = []
    consumer = consumer_of(address, confirm_assign=True, on_event=listen)
    with consumer, consumer.poll(PATIENCE)[0] as message:
        assert (message.offset, asked) == (7, [[QUEUE], [QUEUE]])
    assert "the database is down" in caplog.text
