"""What works in another way on Windows: windows_guest.py CASE NAME_SERVERS TOPIC.

The topic has ten messages, and is the group's name too.
"""

import asyncio
import sys
import threading
from pathlib import Path

import ullage
from ullage.testing import MockCluster

CASE, NAME_SERVERS, TOPIC = sys.argv[1:]
OPTIONS = {"name_servers": NAME_SERVERS, "client_ip": "127.0.0.1"}


def subscriber(**options):
    consumer = ullage.Consumer(**{"group": TOPIC, "from_": "first", **OPTIONS, **options})
    consumer.subscribe(TOPIC)
    return consumer


def on_the_default_loop(case):
    async def checked():
        assert isinstance(asyncio.get_running_loop(), asyncio.ProactorEventLoop)
        await asyncio.wait_for(case(), 60)

    return lambda: asyncio.run(checked())


@on_the_default_loop
async def async_for():
    seen = set()
    async with subscriber() as consumer:
        async for message in consumer:
            with message:
                seen.add(message.body)
            if len(seen) == 10:
                break


@on_the_default_loop
async def arun():
    seen = set()

    async def handle(message):
        seen.add(message.body)
        if len(seen) == 10:
            await producer.asend(TOPIC, b"one more")
        elif len(seen) == 11:
            consumer.begin_close()

    async with ullage.Producer(**OPTIONS) as producer, subscriber() as consumer:
        await consumer.arun(handle)


@on_the_default_loop
async def async_reader():
    with ullage.Reader(**OPTIONS) as reader:
        reader.read(TOPIC, until="last")
        assert len([message async for message in reader]) == 10


def broadcast():
    for group, name in ("a|b", "a+b.offsets"), ("nul", "~nul.offsets"):
        with subscriber(group=group, model="broadcast") as consumer:
            consumer.poll(60)[0].ack()
        assert f'"{group}"' in (Path.home() / ".ullage" / name).read_text()


def ctrl_c():
    def interrupt(wait):
        threading.Timer(1, print, ["press"], {"flush": True}).start()
        try:
            wait()
        except KeyboardInterrupt:
            return
        raise AssertionError("it returned")

    async def serve():
        await subscriber().arun(lambda message: None)

    interrupt(lambda: subscriber().run(lambda message: None))
    interrupt(lambda: asyncio.run(serve()))
    with subscriber() as consumer:
        interrupt(lambda: [message.ack() for message in consumer])
    frozen = MockCluster()
    frozen.freeze_node("name-server-1")
    admin = ullage.Admin(name_servers=frozen.name_servers, request_timeout_ms="10min")
    interrupt(lambda: admin.route(TOPIC))


globals()[CASE]()
