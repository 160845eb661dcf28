"""Sends orders in transactions: shop.py TOPIC OPTION=VALUE... The end of the input closes it.

It logs an `order` line when the local work is done. Of ten orders, one is rolled back, and the
checker must commit one and roll back another.
"""

import itertools
import json
import os
import select
import sys
import time
from typing import Any

from ullage import MessageView, Producer, TransactionState, UllageError

_PAUSE_S = 0.2
_TAGS = ("always", "sometimes", "never")


def main(topic: str, *arguments: str) -> None:
    options: dict[str, Any] = dict(argument.split("=", 1) for argument in arguments)
    states: dict[str, TransactionState] = {}

    def check(half: MessageView) -> TransactionState:
        return states[half.keys[0]]

    producer = Producer(transaction_topics=[topic], check_transaction=check, **options)
    for number in itertools.count():
        if select.select([sys.stdin], [], [], _PAUSE_S)[0]:
            break
        keys, tag = f"order-{number}", _TAGS[number % len(_TAGS)]
        is_committed, is_left_to_check = number % 10 > 1, number % 10 in (1, 2)
        states[keys] = TransactionState.UNKNOWN
        try:
            transaction = producer.transaction(topic, b"order", keys=[keys], tags=tag)
        except UllageError:
            transaction, is_committed = None, False
        states[keys] = TransactionState.COMMIT if is_committed else TransactionState.ROLLBACK
        order = {"keys": keys, "tag": tag, "is_committed": is_committed}
        line = {"event": "order", "time_us": time.time_ns() // 1000, **order}
        os.write(sys.stdout.fileno(), f"{json.dumps(line)}\n".encode())
        if transaction and is_left_to_check:
            transaction.leave_to_check()
        elif transaction:
            (transaction.commit if is_committed else transaction.rollback)()
    # The first line of input stops the orders. Checks are answered until the input ends.
    sys.stdin.read()
    producer.close(60)


if __name__ == "__main__":
    main(*sys.argv[1:])
