"""Books each of `orders` in SQLite exactly once: sqlite_offsets.py NAME_SERVERS DATABASE

A message's result and its queue's offset are written in one transaction. Several may run at once.
"""

import json
import logging
import signal
import sqlite3
import sys
import threading
from contextlib import suppress

import ullage

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS offsets (queue TEXT PRIMARY KEY, next INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS bookings (number INTEGER, amount INTEGER);
"""
database = sqlite3.connect(sys.argv[2], timeout=60, check_same_thread=False)
database.executescript(SCHEMA)
lock = threading.Lock()  # The threads share that connection, and `expected`.
expected: dict[ullage.Queue, int] = {}  # The stored offsets, as this process last saw them.
log = logging.getLogger("bookings")


def name(queue: ullage.Queue) -> str:
    return f"{queue.topic}/{queue.broker}/{queue.id}"


def start_at_stored_offset(queue: ullage.Queue) -> None:
    database.execute("INSERT OR IGNORE INTO offsets VALUES (?, 0)", [name(queue)])
    row = database.execute("SELECT next FROM offsets WHERE queue = ?", [name(queue)]).fetchone()
    with suppress(ullage.StateError):  # The queue has gone to another member meanwhile.
        consumer.seek(queue, row[0])
        expected[queue] = row[0]


def on_event(event: ullage.Event) -> None:
    """Nothing of an assigned queue is delivered until this has returned."""
    if event.kind == ullage.EventKind.ASSIGNED:
        with lock, database:
            for queue in event.queues:
                start_at_stored_offset(queue)


def book(message: ullage.Message) -> ullage.Outcome:
    queue, order = message.queue, json.loads(message.body)
    with lock:
        if message.offset < expected.get(queue, 0):
            return ullage.Outcome.ACK  # It is booked, and only its acknowledgement was lost.
        with database:
            # The fence: a former owner that was frozen here finds that the offset has moved on.
            moved = database.execute(
                "UPDATE offsets SET next = ? WHERE queue = ? AND next = ?",
                [message.offset + 1, name(queue), expected.get(queue)],
            )
            if not moved.rowcount:
                log.warning("the offset of %s is not the expected one", name(queue))
                start_at_stored_offset(queue)
                return ullage.Outcome.RELEASE
            database.execute("INSERT INTO bookings VALUES (:number, :amount)", order)
        expected[queue] = message.offset + 1
    return ullage.Outcome.ACK


logging.basicConfig(level=logging.INFO)
with ullage.Consumer(
    environment=True,
    name_servers=sys.argv[1],
    group="bookings",
    ordering="queue",
    confirm_assign=True,
    takeover_delay_ms=1000,  # With the fence, a crashed member's queues need not wait a minute.
    on_event=on_event,
) as consumer:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: consumer.begin_close())
    consumer.subscribe("orders")
    consumer.run(book)
