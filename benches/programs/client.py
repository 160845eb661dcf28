"""ullage or PyPI's `rocketmq`, as the argument says, for a task of those that README.md describes.

Beside its options, ullage takes a `way`: `for`, `arun`, or `start` with a number of `consumers` and
the `queues` of each. The settings of `rocketmq` are batch_size and threads, or pull=true for its iterator.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any


class Task:
    def __init__(self, line: str) -> None:
        self.kind, *words = line.split()
        self.settings = dict(word.split("=", 1) for word in words)
        self.topic = self.settings.pop("topics")
        self.messages = int(self.settings.pop("messages"))
        self.delays_ns = [0] * (self.messages if self.kind == "latency" else 0)
        self._seen = self._checksum = self._bytes = 0
        self._counting = threading.Lock()

    def iterate(self, messages: Iterable[Any]) -> None:
        checksum = body_bytes = 0
        for seen, message in enumerate(messages, 1):
            if seen == 1:
                self._begin()
            body = message.body
            checksum += int(body[:12])
            body_bytes += len(body)
            if seen == self.messages:
                self._report(seen, checksum, body_bytes)

    def iterate_and_settle(self, messages: Iterable[Any]) -> None:
        """`iterate` with ullage's `with`. A step shared by both would be measured too."""
        checksum = body_bytes = 0
        for seen, message in enumerate(messages, 1):
            if seen == 1:
                self._begin()
            with message:
                body = message.body
                checksum += int(body[:12])
                body_bytes += len(body)
            if seen == self.messages:
                self._report(seen, checksum, body_bytes)

    async def handle_in_task(self, message: Any) -> None:
        """`handle` needs its lock only for threads."""
        if not self._seen:
            self._begin()
        body = message.body
        self._seen += 1
        self._checksum += int(body[:12])
        self._bytes += len(body)
        if self._seen == self.messages:
            self._report(self._seen, self._checksum, self._bytes)

    def handle(self, message: Any) -> None:
        body = message.body
        number = int(body[:12])
        if self.delays_ns:
            self.delays_ns[number] = time.monotonic_ns() - int(body[12:])
        with self._counting:
            if not self._seen:
                self._begin()
            self._seen += 1
            self._checksum += number
            self._bytes += len(body)
            if self._seen == self.messages:
                self._report(self._seen, self._checksum, self._bytes)

    def pace(self, send: Callable[[bytes], object]) -> None:
        size, rate, start = int(self.settings["size"]), int(self.settings["rate"]), time.monotonic()
        for index in range(self.messages):
            time.sleep(max(0, start + index / rate - time.monotonic()))
            send((b"%012d%d" % (index, time.monotonic_ns())).ljust(size))

    def _begin(self) -> None:
        self._first_us = time.time_ns() // 1000
        self._began, self._began_cpu = time.monotonic(), time.process_time()

    def _report(self, seen: int, checksum: int, body_bytes: int) -> None:
        answer = {
            "seconds": time.monotonic() - self._began,
            "cpu_seconds": time.process_time() - self._began_cpu,
            "messages": seen,
            "bytes": body_bytes,
            "checksum": checksum,
            "first_us": self._first_us,
            "delays_ns": self.delays_ns,
            "threads": len(os.listdir("/proc/self/task")),
        }
        print(json.dumps(answer), flush=True)
        sys.stdin.readline()
        os._exit(0)


def ours(task: Task) -> None:
    settings = task.settings
    make, way = import_module("ullage").Consumer, settings.pop("way", "for")
    if way == "start":
        return start_together(task, make)
    with make(client_ip="127.0.0.1", **settings) as consumer:
        consumer.subscribe(task.topic)
        if way == "arun":
            import_module("asyncio").run(consumer.arun(task.handle_in_task))
        else:
            task.iterate_and_settle(consumer)


def start_together(task: Task, make: Any) -> None:
    """Each consumer has a group of its own. None begins before all have their queues."""
    settings = task.settings
    group, queues = settings.pop("group"), int(settings.pop("queues"))
    groups = [f"{group}-{number}" for number in range(int(settings.pop("consumers")))]
    consumers = [make(client_ip="127.0.0.1", group=name, **settings) for name in groups]
    for consumer in consumers:
        consumer.pause()
        consumer.start(task.handle)
        consumer.subscribe(task.topic)
    for consumer in consumers:
        while sum(queue.topic == task.topic for queue in consumer.assignment()) < queues:
            time.sleep(0.01)
    for consumer in consumers:
        consumer.resume()
    threading.Event().wait()


def rocketmq(task: Task) -> None:
    module, settings = import_module("rocketmq.client"), task.settings

    def pinned(kind: Any) -> Any:
        client = kind(settings["group"])
        client.set_namesrv_addr(settings["name_servers"])
        return client

    if "pull" in settings:
        consumer = pinned(module.PullConsumer)
        consumer.start()
        return task.iterate(consumer.pull(task.topic))
    consumer = pinned(module.PushConsumer)
    # A producer in the same instance finds no route if the consumer has read it first.
    consumer.set_instance_name("reader")
    if "batch_size" in settings:
        consumer.set_message_batch_max_size(int(settings["batch_size"]))
    if "threads" in settings:
        consumer.set_thread_count(int(settings["threads"]))
    consumer.subscribe(task.topic, task.handle)
    consumer.start()
    if task.kind == "latency":
        producer = pinned(module.Producer)
        producer.start()

        def send(body: bytes) -> None:
            message = module.Message(task.topic)
            message.set_body(body)
            producer.send_sync(message)

        task.pace(send)
    threading.Event().wait()


if __name__ == "__main__":
    {"ullage": ours, "rocketmq": rocketmq}[sys.argv[1]](Task(sys.stdin.readline()))
