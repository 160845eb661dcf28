"""Sends to the topic `orders`, with and without waiting: producer.py NAME_SERVERS"""

import json
import sys

import ullage

with ullage.Producer(name_servers=sys.argv[1]) as producer:
    result = producer.send("orders", json.dumps({"order": 0}), tags="paid")
    print(f"stored at {result.offset} in {result.queue}")

    # The messages of one sharding key are stored in order.
    futures = [
        producer.send_async("orders", json.dumps({"order": n}), sharding_key=f"customer-{n % 3}")
        for n in range(1, 11)
    ]
    for future in futures:
        print(f"stored as {future.result().id}")
