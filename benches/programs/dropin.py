"""A program for PyPI's `rocketmq`, on whichever librocketmq that package has been given.

`dropin.py TASK TOPIC GROUP NUMBER` prints JSON lines, and shuts down at the end of its input.
"""

import itertools
import json
import select
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

client = import_module("rocketmq.client")
task, topic, group, number = *sys.argv[1:4], int(sys.argv[4])


def report(**fields: object) -> None:
    sys.stdout.write(f"{json.dumps(fields)}\n")
    sys.stdout.flush()


def sending(send_all: Callable[[Callable[[str], None]], None]) -> None:
    def send(body: str) -> None:
        message = client.Message(topic)
        message.set_body(body)
        producer.send_sync(message)

    producer = client.Producer(group)
    producer.start()
    send_all(send)
    producer.shutdown()


def consuming(handle: Callable[[Any], None]) -> None:
    consumer = client.PushConsumer(group)
    consumer.set_thread_count(4)
    consumer.subscribe(topic, handle)
    consumer.start()
    sys.stdin.read()
    consumer.shutdown()


def send_flat_out(send: Callable[[str], None]) -> None:
    """Messages of 1 KiB for NUMBER seconds, after as many again that warm the broker up."""
    for _ in range(2):
        began, sent = time.monotonic(), 0
        while time.monotonic() < began + number:
            send("x" * 1024)
            sent += 1
    report(rate=sent / (time.monotonic() - began))


def send_steadily(send: Callable[[str], None]) -> None:
    """NUMBER a second. Each body is its message's number."""
    began, sent = time.monotonic(), 0
    while not select.select([sys.stdin], [], [], max(0, began + sent / number - time.monotonic()))[
        0
    ]:
        send(str(sent))
        sent += 1
    report(sent=sent)


def drain() -> None:
    """Times NUMBER messages, from the first."""
    counter, began = itertools.count(1), list[float]()

    def handle(message: Any) -> None:
        assert message.body
        if (count := next(counter)) == 1:
            began.append(time.monotonic())
        elif count == number:
            report(rate=number / (time.monotonic() - began[0]))

    consuming(handle)


def block(_: Any) -> None:
    report(blocked=True)
    threading.Event().wait()


def work(message: Any) -> None:
    """NUMBER milliseconds for each."""
    time.sleep(number / 1000)
    report(handled=int(message.body))


TASKS: dict[str, Callable[[], None]] = {
    "send_flat_out": lambda: sending(send_flat_out),
    "send_steadily": lambda: sending(send_steadily),
    "drain": drain,
    "block": lambda: consuming(block),
    "work": lambda: consuming(work),
}
TASKS[task]()
