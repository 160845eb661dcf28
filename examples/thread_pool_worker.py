"""Hands `orders` to a thread pool until Ctrl-C or SIGTERM: thread_pool_worker.py NAME_SERVERS

This is for a program that has a pool already. Otherwise `consumer.run(handler)` brings its own.
"""

import json
import logging
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import ullage

THREADS = 8
log = logging.getLogger("worker")


def work(message: ullage.Message) -> None:
    try:
        with message:  # Acknowledges it when the block ends, and retries it if the block raises.
            sys.stdout.write(f"{json.loads(message.body)}\n")
    except Exception:
        # A pool would keep the exception in a future that nobody reads.
        log.exception("%r will be tried again", message)


logging.basicConfig(level=logging.INFO)
with (
    ullage.Consumer(
        name_servers=sys.argv[1],
        group="billing",
        from_="first",
        # The pool's own queue has no bound, and a hand-over waits for all that is in it.
        in_flight_max_messages=2 * THREADS,
    ) as consumer,
    ThreadPoolExecutor(THREADS) as pool,
):
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: consumer.begin_close())
    consumer.subscribe("orders")
    for message in consumer:
        pool.submit(work, message)
