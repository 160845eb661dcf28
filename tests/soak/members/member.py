"""A member of the fault run: member.py TOPIC OPTION=VALUE... tests/soak/programs.py says what it does."""

import json
import os
import sys
import time
from typing import Any

from ullage import Consumer, Event, Message, Outcome


def now_us() -> int:
    return time.time_ns() // 1000


def log(**line: object) -> None:
    os.write(sys.stdout.fileno(), f"{json.dumps(line)}\n".encode())


def handle(message: Message) -> Outcome:
    start_us, [keys], queue = now_us(), message.keys, message.queue
    fails = message.attempt == 1 and keys.endswith("00")
    time.sleep(0.005)
    log(
        event="message",
        start_us=start_us,
        end_us=now_us(),
        topic=queue.topic,
        broker=queue.broker,
        queue=queue.id,
        offset=message.offset,
        keys=keys,
        outcome="Retry" if fails else "Ack",
    )
    return Outcome.RETRY if fails else Outcome.ACK


def note(event: Event) -> None:
    print(now_us(), event.text, file=sys.stderr)


def main(topic: str, *arguments: str) -> None:
    options: dict[str, Any] = dict(argument.split("=", 1) for argument in arguments)
    tags = options.pop("tags", "*")
    consumer = Consumer(on_event=note, **options)
    consumer.start(handle)
    consumer.subscribe(topic, tags)
    log(event="started")
    sys.stdin.read()
    consumer.close(60)


if __name__ == "__main__":
    main(*sys.argv[1:])
