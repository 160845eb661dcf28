"""Sends, transactions, requests and the admin under asyncio."""

import asyncio
import inspect
import os
import threading

import pytest
from support import PATIENCE, QUEUE, SEND, TOPIC, await_until, on_event_loop, producer_of

import ullage
from ullage import OutgoingMessage, TransactionState
from ullage._awaiting import _THREADS_MAX, in_thread
from ullage._line import Line

TIGHT = {"send_buffer_bytes": "256KiB", "compression": "none"}


@on_event_loop
async def test_each_kind_of_send_is_stored(cluster, address):
    async with producer_of(address) as producer:
        single = await producer.asend(TOPIC, "single", tags="paid")
        batch = await producer.asend_batch(OutgoingMessage(TOPIC, body) for body in "ab")
        large = await producer.asend(TOPIC, os.urandom(1 << 20))
        assert [result.offset for result in (single, *batch, large)] == [0, 1, 2, 3]
        assert await producer.aqueues(TOPIC) == [QUEUE]
        await producer.asend_one_way(TOPIC, "one way")
        await producer.aflush()
        await await_until(lambda: cluster.message_count(TOPIC) == 5)
        await producer.arecall(await producer.asend(TOPIC, "timed", delay=PATIENCE))
        with pytest.raises(ullage.NotFoundError):
            await producer.asend("missing", "lost")
        with pytest.raises(ullage.InvalidError):
            await producer.asend(TOPIC, "")
    with pytest.raises(ullage.ClosedError):
        await producer.asend(TOPIC, "late")


@on_event_loop
async def test_a_full_buffer_blocks_no_other_task_and_keeps_the_order(cluster, address):
    async with producer_of(address, **TIGHT) as producer:
        await producer.aqueues(TOPIC)
        cluster.freeze_node("broker-a")
        # A small one would fit where the large one before it does not.
        bodies = [b"x" * (10 if n % 3 else 100_000) for n in range(60)]
        sends = [asyncio.create_task(producer.asend(TOPIC, it, sharding_key="k")) for it in bodies]
        await await_until(lambda: producer.stats()["unfinished"] == 6)
        with pytest.raises(ullage.BufferFullError) as refusal:
            await producer.asend(TOPIC, "impatient", wait=0.01)
        assert (refusal.value.retriable, refusal.value.possibly_stored) == (True, False)
        sends.pop(30).cancel()
        cluster.start_node("broker-a")
        assert [result.offset for result in await asyncio.gather(*sends)] == list(range(59))


@pytest.mark.parametrize("size", [10_000, 100_000])
@on_event_loop
async def test_a_wait_for_room_ends_at_its_deadline_or_a_close(cluster, address, size):
    producer = producer_of(address, **TIGHT)
    cluster.freeze_node("broker-a")
    with pytest.raises(ullage.BufferFullError):
        while True:
            producer.send_async(TOPIC, b"x" * size, wait=0)
    with pytest.raises(ullage.BufferFullError, match="is full"):
        await producer.asend(TOPIC, b"x" * size, wait=0.05)
    waiting = [asyncio.create_task(producer.asend(TOPIC, b"x" * size)) for _ in range(3)]
    await asyncio.sleep(0)
    with pytest.raises(ullage.TimedOutError):
        await producer.aclose(0)
    errors = await asyncio.gather(*waiting, return_exceptions=True)
    assert [type(error) for error in errors] == [ullage.ClosedError] * 3


@on_event_loop
async def test_small_sends_that_waited_enter_in_one_step():
    def enqueue(_):
        entered.append(None)
        asyncio.get_running_loop().call_soon(lambda: seen_next_step.append(len(entered)))

    line, entered, seen_next_step = Line(), [], []
    large = line.enter(lambda _: None, 1 << 20, 0)
    await asyncio.gather(large, *(line.enter(enqueue, 1, PATIENCE * 1000) for _ in range(100)))
    assert set(seen_next_step) == {100}


@on_event_loop
async def test_a_send_that_will_not_wait_for_room_waits_for_its_turn(address):
    async with producer_of(address) as producer:
        sends = (producer.asend(TOPIC, os.urandom(size), wait=0) for size in (1 << 20, 10))
        assert [result.offset for result in await asyncio.gather(*sends)] == [0, 1]


@on_event_loop
async def test_a_cancelled_large_send_is_not_overtaken():
    def enqueue_large(_):
        may_end.wait(PATIENCE)
        entered.append("large")

    line, entered, may_end = Line(), [], threading.Event()
    large = asyncio.create_task(line.enter(enqueue_large, 1 << 20, 0))
    await asyncio.sleep(0)
    large.cancel()
    await asyncio.wait([large])
    asyncio.get_running_loop().call_soon(may_end.set)
    await line.enter(lambda _: entered.append("small"), 1, 0)
    assert entered == ["large", "small"]


@on_event_loop
async def test_slow_calls_hold_up_no_large_send_and_no_close(address, consume):
    may_end, consumer = threading.Event(), consume()
    slow = [in_thread(may_end.wait, PATIENCE) for _ in range(_THREADS_MAX)]
    try:
        async with producer_of(address) as producer:
            await producer.asend(TOPIC, os.urandom(1 << 20))
        await consumer.arun(lambda _: consumer.aclose())
        assert not any(call.done() for call in slow)
    finally:
        may_end.set()


def test_a_send_whose_loop_has_closed_disturbs_no_other(cluster, producer):
    async def abandon():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(producer.asend(TOPIC, "abandoned"), 0.01)

    cluster.freeze_node("broker-a")
    asyncio.run(abandon())
    cluster.start_node("broker-a")
    asyncio.run(producer.asend(TOPIC, "next"))
    producer.flush()
    assert cluster.message_count(TOPIC) == 2


@on_event_loop
async def test_a_fault_ends_an_awaited_send(cluster, address):
    producer = producer_of(address)
    cluster.freeze_node("broker-a")
    asyncio.get_running_loop().call_soon(producer.set, "debug_panic_in_thread", "ullage-io")
    with pytest.raises(ullage.UllageError, match="planted in ullage-io"):
        await producer.asend(TOPIC, "order")
    with pytest.raises(ullage.UllageError, match="planted in ullage-io"):
        await producer.aclose()


@on_event_loop
async def test_the_hook_runs_in_the_senders_task(address, consume):
    def around(sending):
        sending.added_properties["trace"] = "7"
        return lambda result, error: ends.append((asyncio.current_task(), result, type(error)))

    ends, me = [], asyncio.current_task()
    async with producer_of(address, around_send=around) as producer:
        result = await producer.asend(TOPIC, "traced")
        with pytest.raises(ullage.NotFoundError):
            await producer.asend("missing", "lost")
    assert ends == [(me, result, type(None)), (me, None, ullage.NotFoundError)]
    with consume().poll(PATIENCE)[0] as message:
        assert message.user_properties == {"trace": "7"}


def transactor(address, checker):
    return producer_of(
        address, group="checkout", transaction_topics=[TOPIC], check_transaction=checker
    )


@on_event_loop
async def test_a_transaction_commits_unless_it_raises_or_rolls_back(cluster, address):
    async def check(half):
        asked.append((half.body, asyncio.get_running_loop()))
        return TransactionState.COMMIT

    asked, turns = [], []
    async with transactor(address, check) as producer:
        cluster.delay_next("broker-a", SEND, 0.05)
        asyncio.get_running_loop().call_soon(turns.append, "another task")
        async with producer.atransaction(TOPIC, "ended"):
            assert (cluster.message_count(TOPIC), turns) == (0, ["another task"])
        (await producer.atransaction(TOPIC, "rolled back")).rollback()
        with pytest.raises(KeyError):
            async with producer.atransaction(TOPIC, "raised"):
                raise KeyError
        await producer.aflush()
        assert cluster.message_count(TOPIC) == 1
        cluster.check_transactions()
        await await_until(lambda: cluster.message_count(TOPIC) == 2)
    assert asked == [(b"raised", asyncio.get_running_loop())]


@on_event_loop
async def test_a_transaction_that_is_cancelled_as_it_begins_is_left_to_the_checker(
    cluster, address
):
    async with transactor(address, lambda _: TransactionState.ROLLBACK) as producer:
        cluster.freeze_node("broker-a")
        beginning = asyncio.ensure_future(producer.atransaction(TOPIC, "cancelled"))
        await await_until(lambda: producer.stats()["unfinished"])
        beginning.cancel()
        cluster.start_node("broker-a")
        await await_until(lambda: producer.stats()["transactions_left_to_check"])
    assert cluster.message_count(TOPIC) == 0


def test_an_async_checker_needs_its_event_loop(address):
    async def check(_):
        return TransactionState.UNKNOWN

    with pytest.raises(ullage.StateError, match="event loop"):
        transactor(address, check)


@on_event_loop
async def test_one_loop_asks_and_answers_more_requests_than_may_be_outstanding(address, consume):
    async def answer(request):
        assert await producer.areply(request, request.body * 2)

    async with producer_of(address, requests_max_outstanding=2) as producer:
        consumer = consume()
        answering = asyncio.create_task(consumer.arun(answer))
        asked = (producer.arequest(TOPIC, body, timeout=PATIENCE) for body in "abcde")
        replies = await asyncio.gather(*asked)
        assert b" ".join(reply.body for reply in replies) == b"aa bb cc dd ee"
        await consumer.aclose()
        await answering
        with pytest.raises(ullage.TimedOutError):
            await producer.arequest(TOPIC, "unheard", timeout=0.05)


@on_event_loop
async def test_the_admin_waits_for_a_server_while_the_loop_goes_on(cluster, address):
    async with ullage.Admin(name_servers=address, request_timeout_ms="30s") as admin:
        cluster.freeze_node("broker-a")
        asyncio.get_running_loop().call_later(0.05, cluster.start_node, "broker-a")
        await admin.acreate_topic("made", queues=3)
        assert [broker["write_queues"] for broker in await admin.aroute("made")] == [3]
    with pytest.raises(ullage.ClosedError):
        await admin.aroute("made")


def test_each_call_of_the_admin_can_be_awaited():
    calls = {name: call for name, call in vars(ullage.Admin).items() if not name.startswith("_")}
    blocking = {name for name, call in calls.items() if not inspect.iscoroutinefunction(call)}
    assert {name for name in blocking if f"a{name}" not in calls} == {"set", "close"}
