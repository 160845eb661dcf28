"""Reading without a group."""

import asyncio
import gc
import select
import threading
import time
from datetime import datetime, timedelta

import pytest
from support import PATIENCE, QUEUE, TIMEOUTS, TOPIC, fill, on_event_loop, wait_until

import ullage
from ullage import EventKind, Queue


def reader_of(address, **options):
    return ullage.Reader(name_servers=address, client_ip="127.0.0.1", **(TIMEOUTS | options))


@pytest.fixture
def reader(address):
    with reader_of(address) as reader:
        yield reader


def numbers(messages):
    return [int(message.body) for message in messages]


def test_a_stretch_is_read_and_no_group_is_made(address, reader):
    fill(address, 100)
    assert reader.queues(TOPIC) == [QUEUE]
    assert (reader.offset(QUEUE, "first"), reader.offset(QUEUE, "last")) == (0, 100)
    reader.read(TOPIC, until="last")
    assert numbers(reader) == list(range(100))
    assert (reader.is_at_end(), reader.poll()) == (True, [])
    reader.read(QUEUE, from_=40, until=43)
    assert [(message.offset, message.queue) for message in reader] == [
        (offset, QUEUE) for offset in (40, 41, 42)
    ]
    assert reader.stats()["totals"]["delivered"] == 103
    with ullage.Admin(name_servers=address) as admin:
        assert admin.groups() == []


def test_a_time_is_a_position(cluster, address, reader):
    fill(address, 2)
    stored_ms = cluster.sent(TOPIC)[-1].stored_ms
    wait_until(lambda: time.time() * 1000 > stored_ms + 50)
    fill(address, 2, first=2)
    between = datetime.fromtimestamp(stored_ms / 1000).astimezone() + timedelta(milliseconds=20)
    assert reader.offset(QUEUE, between) == 2
    reader.read(TOPIC, from_=between, until="last")
    assert numbers(reader) == [2, 3]


def test_it_filters_by_tags_and_by_sql(producer, reader):
    for n, tag in enumerate("abc"):
        producer.send(TOPIC, str(n), tags=tag, properties={"n": str(n)})
    reader.read(TOPIC, ["a", "c"], until="last")
    assert numbers(reader) == [0, 2]
    reader.read_sql(TOPIC, "n > 0", until="last")
    assert numbers(reader) == [1, 2]


def test_a_loop_that_breaks_off_skips_nothing_unless_its_queue_starts_anew(address, reader):
    fill(address, 10)
    reader.read(TOPIC, until="last")
    assert numbers([next(iter(reader)), next(iter(reader))]) == [0, 1]
    assert not reader.is_at_end()
    assert numbers(reader) == list(range(2, 10))
    for scope in TOPIC, QUEUE:
        reader.read(scope, until="last")
        next(iter(reader))
        reader.read(scope, from_=8, until="last")
        assert numbers(reader) == [8, 9]


def test_it_follows_what_comes_until_it_is_closed(address, reader):
    reader.set("batch_size", 1)
    reader.read(TOPIC)
    assert reader.poll(0.05) == []
    fill(address, 2)
    while not (messages := reader.poll(0)):
        assert select.select([reader], [], [], PATIENCE)[0]
    assert numbers(messages) == [0]
    following = threading.Thread(target=lambda: messages.extend(reader))
    following.start()
    wait_until(lambda: len(messages) == 2)
    reader.close()
    following.join(PATIENCE)
    assert not following.is_alive()
    with pytest.raises(ullage.ClosedError):
        reader.poll()


def test_a_thread_that_waits_learns_of_the_end(producer, reader):
    producer.send(TOPIC, "0", tags="unwanted")
    reader.read(TOPIC, "wanted", until="last")
    reading = threading.Thread(target=list, args=[reader], daemon=True)
    reading.start()
    reading.join(PATIENCE)
    assert (reading.is_alive(), reader.is_at_end()) == (False, True)


def test_mistakes_are_named(reader):
    with pytest.raises(ullage.NotFoundError, match="missing"):
        reader.read("missing")
    with pytest.raises(ullage.UllageError, match="broker-a/7"):
        reader.read(Queue(TOPIC, "broker-a", 7))
    with pytest.raises(ullage.InvalidError, match="position"):
        reader.read(TOPIC, until="end")
    with pytest.raises(ullage.InvalidError, match="topic"):
        reader.read(None)
    with pytest.raises(TypeError, match="Queue"):
        reader.offset(TOPIC, "first")


def test_a_broker_that_is_down_is_reported_and_waited_for(cluster, address, caplog):
    events = []
    with reader_of(address, on_event=events.append) as reader:
        fill(address, 1)
        reader.read(TOPIC)
        assert numbers(reader.poll(PATIENCE)) == [0]
        cluster.stop_node("broker-a")
        wait_until(lambda: any(event.kind == EventKind.ERROR for event in events))
        cluster.start_node("broker-a")
        fill(address, 1, first=1)
        assert numbers(reader.poll(PATIENCE)) == [1]
    assert "broker-a" in caplog.text


def test_one_that_is_forgotten_leaves_no_thread(address):
    before = set(threading.enumerate())
    reader_of(address).read(TOPIC)
    gc.collect()
    wait_until(lambda: {it.name for it in set(threading.enumerate()) - before} <= {"ullage-call"})


@on_event_loop
async def test_it_reads_under_asyncio(address):
    fill(address, 50)
    async with reader_of(address) as reader:
        [queue] = await reader.aqueues(TOPIC)
        await reader.aread(queue, until=await reader.aoffset(queue, "last"))
        assert [int(message.body) async for message in reader] == list(range(50))
        await reader.aread(queue, from_=50)
        assert await reader.apoll(0.02) == []
        asyncio.get_running_loop().call_later(0.02, fill, address, 1, 50)
        assert numbers(await reader.apoll()) == [50]
        waiting = asyncio.create_task(reader.apoll())
        await asyncio.sleep(0.01)
    with pytest.raises(ullage.ClosedError):
        await waiting
