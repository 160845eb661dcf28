"""What the tests and their child processes share. One topic and one group serve them all."""

import asyncio
import functools
import time

import ullage

TOPIC, GROUP = "orders", "billing"
QUEUE = ullage.Queue(TOPIC, "broker-a", 0)
PATIENCE = 60
TIMEOUTS = {"send_timeout_ms": PATIENCE * 1000, "request_timeout_ms": "30s"}
SEND = 310


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


async def await_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        await asyncio.sleep(0.005)


def on_event_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 2 * PATIENCE))

    return run


def producer_of(name_servers, **options):
    return ullage.Producer(name_servers=name_servers, **(TIMEOUTS | options))


def consumer_of(name_servers, **options):
    """It has subscribed."""
    options = {"group": GROUP, "from_": "first", "client_ip": "127.0.0.1", **TIMEOUTS, **options}
    consumer = ullage.Consumer(name_servers=name_servers, **options)
    consumer.subscribe(TOPIC)
    return consumer


def fill(name_servers, count, first=0):
    """Stores the bodies "0", "1" and so on in the first queue."""
    with producer_of(name_servers) as producer:
        producer.send_batch(
            ullage.OutgoingMessage(TOPIC, str(n), queue=QUEUE) for n in range(first, first + count)
        )


def committed(cluster):
    return cluster.committed_offset(GROUP, QUEUE) or 0
