"""Handlers under asyncio."""

import asyncio
import contextvars
import threading

import pytest
from support import GROUP, TOPIC, await_until, committed, consumer_of, fill, on_event_loop

import ullage
from ullage import Outcome, _tasks

WAYS = [ullage.Consumer.arun, ullage.Consumer.arun_batches]


def totals(consumer):
    figures = consumer.stats()["totals"]
    return figures["acknowledged"], figures["retried"]


class Gate:
    """A handler that holds its messages until the gate opens."""

    def __init__(self):
        self.inside, self.passed, self.most = [], [], 0
        self._opened = asyncio.Event()
        self.open = self._opened.set

    async def __call__(self, message):
        self.inside.append(message)
        self.most = max(self.most, len(self.inside))
        try:
            await self._opened.wait()
            await asyncio.sleep(0)
            self.passed.append(int(message.body))
        finally:
            self.inside.remove(message)


@pytest.mark.parametrize("verdict", [None, True, Outcome.ACK], ids=repr)
@pytest.mark.parametrize("arun", WAYS)
@on_event_loop
async def test_a_handler_that_succeeds_acknowledges(cluster, address, consume, arun, verdict):
    async def handle(_):
        await consumer.aclose()
        return verdict

    fill(address, 1)
    consumer = consume()
    await arun(consumer, handle)
    assert (totals(consumer), committed(cluster)) == ((1, 0), 1)


@pytest.mark.parametrize(
    "verdict",
    [Outcome.RETRY, False, "ok", KeyError(), SystemExit(), asyncio.CancelledError()],
    ids=repr,
)
@pytest.mark.parametrize("arun", WAYS)
@on_event_loop
async def test_a_handler_that_does_not_succeed_means_retry(address, consume, caplog, arun, verdict):
    async def handle(given):
        if (given[0] if isinstance(given, list) else given).attempt == 2:
            return consumer.close()
        if isinstance(verdict, BaseException):
            raise verdict
        return verdict

    fill(address, 1)
    consumer = consume()
    await arun(consumer, handle)
    assert totals(consumer) == (1, 1)
    assert ("a failed attempt" in caplog.text) == (verdict is not Outcome.RETRY)


@pytest.mark.parametrize("stop", [ullage.Consumer.aclose, ullage.Consumer.aleave])
@pytest.mark.parametrize("arun", WAYS)
@on_event_loop
async def test_a_handlers_child_task_only_begins_to_stop(cluster, address, consume, arun, stop):
    async def handle(_):
        await asyncio.create_task(stop(consumer))
        consumer.begin_close()

    fill(address, 1)
    consumer = consume()
    await arun(consumer, handle)
    assert (totals(consumer), committed(cluster)) == ((1, 0), 1)


@on_event_loop
async def test_bad_messages_hold_up_no_others(cluster, address, consume):
    async def handle(message):
        if int(message.body) < 20:
            raise KeyError
        if message.body == b"20":
            message.dead_letter()

    fill(address, 50)
    consumer = consume(concurrency=2, max_retries=0)
    running = asyncio.create_task(consumer.arun(handle))
    await await_until(lambda: cluster.message_count(f"%DLQ%{GROUP}") == 21)
    await await_until(lambda: totals(consumer)[0] == 29)
    await consumer.aclose()
    await running
    assert committed(cluster) == 50


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 20),
        ({"concurrency": 150}, 150),
        ({"in_flight_max_messages": 3}, 3),
        ({"queue_max_span": 5}, 5),
        ({"ordering": "queue"}, 1),
    ],
    ids=repr,
)
@on_event_loop
async def test_the_limits_are_reached_and_kept(address, consume, options, limit):
    fill(address, 200)
    consumer, gate = consume(**options), Gate()
    running = asyncio.create_task(consumer.arun(gate))
    await await_until(lambda: len(gate.inside) >= limit)
    gate.open()
    await await_until(lambda: len(gate.passed) == 200)
    await consumer.aclose()
    await running
    assert (gate.most, sorted(gate.passed)) == (limit, list(range(200)))


@on_event_loop
async def test_concurrency_can_be_raised_while_it_runs(address, consume):
    fill(address, 10)
    consumer, gate = consume(concurrency=2), Gate()
    running = asyncio.create_task(consumer.arun(gate))
    await await_until(lambda: len(gate.inside) == 2)
    consumer.concurrency = 7
    await await_until(lambda: len(gate.inside) == 7)
    with pytest.raises(ullage.StateError, match="handler"):
        await consumer.arun(gate)
    gate.open()
    await consumer.aclose()
    await running


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize("ordering", ["queue", "key"])
@on_event_loop
async def test_a_failure_is_not_overtaken(producer, consume, ordering, batch_size):
    async def handle(message):
        await asyncio.sleep(0.001)
        seen.append(int(message.body))
        if message.body == b"9":
            consumer.begin_close()
        return Outcome.RETRY if seen == [0, 1, 2] else None

    producer.send_batch(ullage.OutgoingMessage(TOPIC, str(n), sharding_key="k") for n in range(10))
    consumer, seen = consume(ordering=ordering, batch_size=batch_size, retry_pause_ms=1), []
    await consumer.arun(handle)
    assert seen == [0, 1, 2, *range(2, 10)]


@on_event_loop
async def test_cancelling_it_drains_however_often_that_is_done(cluster, address, consume):
    fill(address, 30)
    consumer, gate = consume(concurrency=5), Gate()
    running = asyncio.create_task(consumer.arun(gate))
    await await_until(lambda: len(gate.inside) == 5)
    for _ in range(3):
        running.cancel()
        await asyncio.sleep(0.01)
    assert (running.done(), len(gate.inside)) == (False, 5)
    gate.open()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (gate.passed, committed(cluster)) == ([0, 1, 2, 3, 4], 5)
    assert not consumer.health()["ready"]


@on_event_loop
async def test_a_handler_that_outlasts_the_drain_is_cancelled_and_reported(cluster, address):
    fill(address, 1)
    consumer, gate = consumer_of(address, drain_timeout_ms=0), Gate()
    running = asyncio.create_task(consumer.arun(gate))
    await await_until(lambda: gate.inside)
    consumer.begin_close()
    with pytest.raises(ullage.TimedOutError, match="1 messages unsettled"):
        await running
    assert (gate.inside, gate.passed, committed(cluster)) == ([], [], 0)


def test_the_end_of_the_program_releases_what_is_being_handled(cluster, address, consume):
    async def handle(message):
        seen.append(message.body)
        if message.body == b"2":
            await asyncio.Event().wait()

    async def main():
        tasks.append(asyncio.create_task(consumer.arun(handle)))
        await await_until(lambda: len(seen) == 3)

    fill(address, 4)
    consumer, seen, tasks = consume(batch_size=4, batch_wait_ms="1min"), [], []
    asyncio.run(main())
    assert (totals(consumer), committed(cluster), len(seen)) == ((2, 0), 2, 3)


@on_event_loop
async def test_leaving_waits_for_handlers_and_they_go_on_after_a_rejoin(cluster, address, consume):
    fill(address, 2)
    consumer, gate = consume(concurrency=1), Gate()
    running = asyncio.create_task(consumer.arun(gate))
    await await_until(lambda: gate.inside)
    asyncio.get_running_loop().call_later(0.05, gate.open)
    await consumer.aleave()
    assert (consumer.assignment(), committed(cluster)) == ([], 1)
    consumer.rejoin()
    await await_until(lambda: gate.passed == [0, 1])
    await consumer.aclose()
    await running


@on_event_loop
async def test_each_message_has_a_context_of_its_own_on_the_loops_thread(address, consume):
    current, seen, ends = contextvars.ContextVar("current", default=None), [], []

    def around(handling):
        seen.append(current.get())
        current.set(handling.messages[0].body)
        return lambda outcome, _: ends.append((current.get(), outcome))

    async def handle(message):
        await asyncio.sleep(0)
        assert (current.get(), threading.current_thread()) == (message.body, thread)
        if message.body == b"2":
            consumer.begin_close()

    fill(address, 3)
    consumer, thread = consume(around_handler=around, concurrency=1), threading.current_thread()
    await consumer.arun(handle)
    assert (seen, ends) == ([None] * 3, [(b"%d" % n, Outcome.ACK) for n in range(3)])


@on_event_loop
async def test_messages_that_begin_together_stay_apart_when_some_wait(cluster, address, consume):
    current, begun, tasks = contextvars.ContextVar("current", default=None), [], {}

    async def handle(message):
        number = int(message.body)
        begun.append((number, message.offset, current.get()))
        current.set(number)
        if number % 7 == 3:
            tasks[number] = asyncio.current_task()
            await gate(message)
            assert (current.get(), message.offset) == (number, number)

    fill(address, 100)
    consumer, gate = consume(), Gate()
    running = asyncio.create_task(consumer.arun(handle))
    await await_until(lambda: totals(consumer)[0] + len(gate.inside) == 100)
    assert begun == [(number, number, None) for number in range(100)]
    assert (totals(consumer), len(set(tasks.values()))) == ((86, 0), 14)
    gate.open()
    await consumer.aclose()
    await running
    assert (totals(consumer), committed(cluster)) == ((100, 0), 100)


@on_event_loop
async def test_cancelling_one_handlers_task_retries_only_its_message(address, consume):
    async def handle(message):
        if (message.body, message.attempt) == (b"2", 1):
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await asyncio.Event().wait()

    fill(address, 10)
    consumer = consume()
    running = asyncio.create_task(consumer.arun(handle))
    await await_until(lambda: totals(consumer)[0] == 10)
    await consumer.aclose()
    await running
    assert totals(consumer) == (10, 1)


@pytest.mark.parametrize("waits", [False, True])
def test_ctrl_c_in_a_handler_acknowledges_only_what_has_finished(address, consume, waits):
    async def handle(message):
        if message.body == b"2" and not interrupted:
            interrupted.append(message)
            if waits:
                await asyncio.sleep(0)
            raise KeyboardInterrupt
        finished.append(message)

    fill(address, 10)
    consumer, finished, interrupted = consume(), [], []
    with pytest.raises(KeyboardInterrupt):
        asyncio.run(consumer.arun(handle))
    assert totals(consumer) == (len(finished), 0)


@on_event_loop
async def test_quick_handlers_leave_the_event_loop_its_turns(address, consume, monkeypatch):
    fill(address, 500)
    monkeypatch.setattr(_tasks, "_TURN_SECONDS", 0)
    consumer, seen = consume(), []
    running = asyncio.create_task(consumer.arun(seen.append))
    while (before := len(seen)) < 500:
        await asyncio.sleep(0)
        assert len(seen) - before <= consumer.concurrency
    await consumer.aclose()
    await running


@on_event_loop
async def test_a_fault_is_raised(address):
    async def handle(_):
        consumer.set("debug_panic_in_thread", "ullage-io")

    fill(address, 1)
    consumer = consumer_of(address)
    with pytest.raises(ullage.UllageError, match="planted in ullage-io"):
        await consumer.arun(handle)


@on_event_loop
async def test_a_handler_gets_messages_of_every_size_whole(producer, consume):
    sent = [(b"b" * size, "p" * length) for size in (1, 512, 513, 9000) for length in (1, 5000)]
    for body, text in sent:
        producer.send(TOPIC, body, properties={"text": text})
    consumer, seen = consume(ordering="queue"), []
    running = asyncio.create_task(consumer.arun(seen.append))
    await await_until(lambda: len(seen) == len(sent))
    await consumer.aclose()
    await running
    assert [(message.body, message.properties["text"]) for message in seen] == sent
