"""Watching a descriptor, on an event loop that can and on one that cannot, as on Windows."""

import asyncio
import socket
from contextlib import closing

import pytest
from support import PATIENCE

from ullage._watching import Watch, readable


class LoopWithoutReaders(asyncio.SelectorEventLoop):
    def add_reader(self, *_):
        raise NotImplementedError

    remove_reader = add_reader


@pytest.fixture(params=[asyncio.SelectorEventLoop, LoopWithoutReaders])
def run(request):
    reader, writer = socket.socketpair()
    with reader, writer, closing(request.param()) as loop:
        yield lambda case: loop.run_until_complete(
            asyncio.wait_for(case(reader.fileno(), writer), PATIENCE)
        )


def test_every_task_that_waits_is_woken_and_none_before(run):
    async def case(descriptor, writer):
        waits = [asyncio.create_task(readable(descriptor, 3600)) for _ in range(3)]
        await readable(descriptor, 0.02)
        assert not any(wait.done() for wait in waits)
        writer.send(b"x")
        await asyncio.gather(*waits)

    run(case)


def test_a_watch_calls_again_and_again_until_it_is_stopped(run):
    async def case(descriptor, writer):
        calls = asyncio.Queue()
        with closing(Watch(descriptor, lambda: calls.put_nowait(None))) as watch:
            writer.send(b"x")
            for _ in range(2):
                watch.start()
                for _ in range(calls.qsize() + 3):
                    await calls.get()
                watch.stop()
                before = calls.qsize()
                await asyncio.sleep(0.02)
                assert calls.qsize() == before

    run(case)
