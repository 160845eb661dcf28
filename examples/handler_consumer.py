"""Handles `orders` on threads until Ctrl-C or SIGTERM: handler_consumer.py NAME_SERVERS"""

from __future__ import annotations

import json
import logging
import signal
import sys

import ullage


def handle(message: ullage.Message) -> ullage.Outcome | None:
    """Any exception means retry."""
    try:
        print(json.loads(message.body))
    except json.JSONDecodeError:
        return ullage.Outcome.DEAD_LETTER
    return None


logging.basicConfig(level=logging.INFO)
with ullage.Consumer(
    name_servers=sys.argv[1], group="billing", from_="first", concurrency=8, rate_limit_messages=500
) as consumer:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: consumer.begin_close())
    consumer.subscribe("orders")
    consumer.run(handle)
