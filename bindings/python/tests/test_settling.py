"""A loop settles nothing: `with message`, settling elsewhere, and programs that forget to."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import pytest
from support import GROUP, PATIENCE, TOPIC, committed, consumer_of, fill, wait_until

import ullage
from ullage import _iteration
from ullage._native import lib

ADVICE = "with message:"


def totals(consumer):
    counted = consumer.stats()["totals"]
    return counted["acknowledged"], counted["retried"]


def finish_the_first_ten(message):
    return message.ack() if int(message.body) < 10 else message.release()


def in_a_list(consumer):
    return [finish_the_first_ten(message) for message in list(islice(consumer, 20))]


def in_a_pool(consumer):
    def handle(message):
        all_taken.wait(PATIENCE)
        return finish_the_first_ten(message)

    all_taken = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(handle, message) for message in islice(consumer, 20)]
        all_taken.set()
    return [future.result() for future in futures]


def in_tasks(consumer):
    async def handle(message, all_taken):
        await all_taken.wait()
        return finish_the_first_ten(message)

    async def main():
        all_taken, tasks = asyncio.Event(), []
        async for message in consumer:
            tasks.append(asyncio.create_task(handle(message, all_taken)))
            if len(tasks) == 20:
                break
        all_taken.set()
        return await asyncio.gather(*tasks)

    return asyncio.run(main())


@pytest.mark.parametrize("settle_later", [in_a_list, in_a_pool, in_tasks])
def test_asking_for_more_acknowledges_nothing(cluster, address, consume, caplog, settle_later):
    fill(address, 20)
    consumer = consume()
    assert settle_later(consumer) == [True] * 20
    consumer.close()
    assert (committed(cluster), caplog.text) == (10, "")


@pytest.mark.parametrize(
    ("raised", "next_attempt"),
    [(KeyError, 2), (SystemExit, 2), (KeyboardInterrupt, 1), (asyncio.CancelledError, 1)],
)
@pytest.mark.parametrize("take", [lambda c: next(iter(c)), lambda c: c.poll(PATIENCE)[0]])
def test_a_block_that_raises_does_not_acknowledge(address, consume, take, raised, next_attempt):
    fill(address, 1)
    consumer = consume()
    with pytest.raises(raised), take(consumer):
        raise raised
    with take(consumer) as again:
        assert again.attempt == next_attempt
    # The retry is counted when the broker answers for it, which may be after it has come again.
    wait_until(lambda: totals(consumer) == (1, next_attempt - 1))


def test_a_message_that_always_fails_ends_as_a_dead_letter(cluster, address, consume):
    fill(address, 1)
    consumer, attempts = consume(max_retries=2), []
    messages = consumer.messages(idle_timeout=PATIENCE)
    for _ in range(3):
        with suppress(KeyError), next(messages) as message:
            attempts.append(message.attempt)
            raise KeyError
    consumer.close()
    assert (attempts, cluster.message_count(f"%DLQ%{GROUP}")) == ([1, 2, 3], 1)


def test_the_first_outcome_counts_even_while_it_waits_to_be_sent(address, consume):
    fill(address, 3)
    consumer = consume()
    first, second, third = islice(consumer, 3)
    assert [first.ack(), first.retry(), first.ack()] == [True, False, False]
    with second:
        assert second.dead_letter()
    with pytest.raises(KeyError), third:
        raise KeyError(third.ack())
    assert totals(consumer) == (2, 0)


@pytest.mark.parametrize("cause", ["seek", "timeout"])
def test_a_void_message_is_not_said_to_count_and_may_be_dropped(address, consume, cause):
    fill(address, 2)
    events = []
    options = {"consume_timeout_ms": 200} if cause == "timeout" else {}
    consumer = consume(on_event=events.append, **options)
    kept, dropped = islice(consumer, 2)
    if cause == "seek":
        consumer.seek(TOPIC, "first")
    else:
        wait_until(lambda: consumer.stats()["totals"]["timed_out"] == 2)
        wait_until(lambda: any(isinstance(e.error, ullage.TimedOutError) for e in events))
    assert not kept.ack()
    del dropped
    for message in islice(consumer, 2):
        message.ack()


def test_an_acknowledgement_does_not_wait_for_the_loop(cluster, address, consume):
    fill(address, 3)
    messages = iter(consume(commit_interval_ms=10))
    first, second, third = islice(messages, 3)
    for count, message in enumerate([first, second, third], 1):
        message.ack()
        wait_until(lambda count=count: committed(cluster) == count)


@pytest.mark.parametrize("threads", [0, 4])
def test_acknowledgements_are_merged(cluster, address, consume, monkeypatch, threads):
    def count_and_settle(*arguments, settle=lib.consumer_settle):
        calls.append(None)
        return settle(*arguments)

    calls = []
    monkeypatch.setattr(lib, "consumer_settle", count_and_settle)
    fill(address, 900)
    consumer = consume()
    if threads:
        with ThreadPoolExecutor(threads) as pool:
            assert all(pool.map(ullage.Message.ack, list(islice(consumer, 900))))
    else:
        for message in islice(consumer, 900):
            with message:
                pass
    consumer.close()
    assert committed(cluster) == 900
    assert len(calls) < 300


def test_an_ordered_queue_waits_for_a_message_that_was_passed_on(address, consume):
    fill(address, 100)
    consumer = consume(ordering="queue")
    wait_until(lambda: any(row["held_messages"] == 100 for row in consumer.stats()["queues"]))
    for message in consumer.messages(idle_timeout=0.5):
        if message.body != b"50":
            message.ack()
    assert (message.body, message.ack()) == (b"50", True)


def test_a_close_waits_for_a_message_on_another_thread(cluster, address, consume):
    def handle(message):
        wait_until(lambda: consumer.stats()["state"] == "closing")
        message.ack()

    fill(address, 1)
    consumer = consume(drain_timeout_ms=PATIENCE * 1000)
    with ThreadPoolExecutor() as pool:
        pool.submit(handle, next(iter(consumer)))
        consumer.close(PATIENCE)
    assert committed(cluster) == 1


def plain_loop(consumer):
    for _ in islice(consumer, 20):
        pass


def async_loop(consumer):
    async def main():
        async for _ in consumer.amessages(idle_timeout=5):
            pass

    asyncio.run(main())


def next_after_an_exception(consumer):
    messages = iter(consumer)
    for _ in range(20):
        with suppress(KeyError):
            raise KeyError(next(messages).body)


def new_loop_after_an_exception(consumer):
    for _ in range(20):
        with suppress(KeyError):
            for _ in consumer:
                raise KeyError


def pool_that_drops(consumer):
    with ThreadPoolExecutor() as pool:
        for message in consumer.messages(idle_timeout=5):
            pool.submit(repr, message).result()


@pytest.mark.parametrize(
    "program",
    [plain_loop, async_loop, next_after_an_exception, new_loop_after_an_exception, pool_that_drops],
)
def test_a_program_that_drops_messages_is_stopped(cluster, address, consume, caplog, program):
    fill(address, 20)
    with pytest.raises(ullage.StateError, match=ADVICE), consumer_of(address) as consumer:
        program(consumer)
    assert [ADVICE in text for text in caplog.messages] == [True]
    assert committed(cluster) == 0
    with next(iter(consume())) as again:
        assert (again.body, again.attempt) == (b"0", 1)


def test_a_drop_ends_a_loop_that_is_waiting(address, consume):
    fill(address, 1)
    consumer = consume()
    messages = consumer.messages(idle_timeout=PATIENCE)
    held = [next(messages)]
    with ThreadPoolExecutor() as pool:
        step = pool.submit(next, messages)
        wait_until(lambda: messages.gi_running)
        held.clear()
        with pytest.raises(ullage.StateError, match=ADVICE):
            step.result()
    with next(iter(consumer)) as again:
        assert (again.body, again.attempt) == (b"0", 1)


@pytest.mark.parametrize("acknowledges_first", [False, True])
def test_a_loop_stuck_behind_its_own_variable_says_so(
    address, consume, caplog, monkeypatch, acknowledges_first
):
    """A program that has acknowledged something knows how, and may hold what it likes."""
    monkeypatch.setattr(_iteration, "_PATIENCE_MS", 10)
    fill(address, 5)
    consumer = consume(ordering="queue")
    message = next(iter(consumer))
    if acknowledges_first:
        message.ack()
        message = next(iter(consumer))
    assert list(consumer.messages(idle_timeout=0.5)) == []
    assert [ADVICE in text for text in caplog.messages] == ([] if acknowledges_first else [True])
    message.release()
