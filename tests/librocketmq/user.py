"""A program for Apache's Python clients that knows nothing of ullage. It reads NAMESRV_ADDR.

`user.py TASK TOPIC GROUP [FLAG...]` prints JSON lines.
`consume` and `keys` run on the older package `rocketmq` too, and `pull` only there.
"""

import ctypes
import json
import os
import sys
import threading

from rocketmq import client, ffi

task, topic, group, *flags = sys.argv[1:]
printing = threading.Lock()


def report(**fields):
    with printing:
        print(json.dumps(fields), flush=True)


def message_of(body):
    message = client.Message(topic)
    message.set_body(body)
    message.set_tags("paid")
    message.set_keys("order-1")
    message.set_property("colour", "red")
    return message


def started(handle):
    if "USER_SECRET" in os.environ:
        handle.set_session_credentials(os.environ["USER_NAME"], os.environ["USER_SECRET"], "ALIYUN")
    if "USER_TLS_FILE" in os.environ:
        kind = "PushConsumer" if task == "consume" else "Producer"
        pointer, path = ctypes.c_void_p(handle._handle), os.environb[b"USER_TLS_FILE"]
        assert getattr(ffi.dll, f"Set{kind}Ssl")(pointer, 1) == 0
        assert getattr(ffi.dll, f"Set{kind}SslPropertyFile")(pointer, path) == 0
    handle.start()
    return handle


def send():
    producer = started(client.Producer(group))
    for body in flags:
        report(id=producer.send_sync(message_of(body)).msg_id)
    # It exits at once, with no shutdown.
    producer.send_oneway(message_of("one-way"))


def send_in_order():
    producer = started(client.Producer(group, orderly=True))
    for step in range(20):
        for key in "abcde":
            producer.send_orderly_with_sharding_key(message_of(f"{key} {step}"), key)
    producer.shutdown()


def keys():
    """The older library cannot send by key, so it gets the selector that later ones contain."""
    hash_bytes = ctypes.CDLL("libstdc++.so.6")._ZSt11_Hash_bytesPKvmm
    hash_bytes.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t]
    hash_bytes.restype = ctypes.c_size_t

    def select(count, message, _):
        return hash_bytes(message.body, len(message.body), 0xC70F6907) % count

    producer = started(client.Producer(group))
    for number in range(1000):
        key = f"{'订单' * (number % 3)}{'k' * (number % 17)}{number}"
        if hasattr(producer, "send_orderly_with_sharding_key"):
            producer.send_orderly_with_sharding_key(message_of(key), key)
        else:
            producer.send_orderly(message_of(key), 0, 0, select)
    producer.shutdown()


def transact():
    status = client.TransactionStatus

    def execute(message, _):
        # "raise" is missing, so the callback fails.
        answers = {b"commit": status.COMMIT, b"rollback": status.ROLLBACK, b"later": status.UNKNOWN}
        return answers[message.body]

    def check(message):
        report(checked=message.body.decode())
        return status.COMMIT if message.body in (b"commit", b"later") else status.ROLLBACK

    producer = started(client.TransactionMQProducer(group, check))
    for body in flags:
        producer.send_message_in_transaction(message_of(body), execute)
    sys.stdin.read()
    producer.shutdown()


def consume():
    def handle(message):
        body, retries = message.body.decode(), message.reconsume_times
        marks = [mark.decode() for mark in (message.tags, message.keys, message["colour"])]
        report(body=body, id=message.id, retries=retries, marks=marks)
        if retries == 0 and body in ("raise", "c 7"):
            raise ValueError("the first attempt fails")
        return 0

    model = ffi.MessageModel.BROADCASTING if "broadcast" in flags else ffi.MessageModel.CLUSTERING
    consumer = client.PushConsumer(group, "orderly" in flags, model)
    consumer.subscribe(topic, handle, "paid" if "filtered" in flags else "*")
    started(consumer)
    sys.stdin.read()
    consumer.shutdown()


def pull():
    consumer = started(client.PullConsumer(group))
    for message in consumer.pull(topic, flags[0], max_num=5):
        fields = (
            "id",
            "queue_id",
            "queue_offset",
            "commit_log_offset",
            "store_size",
            "store_timestamp",
        )
        report(body=message.body.decode(), **{name: getattr(message, name) for name in fields})
    consumer.shutdown()


{job.__name__: job for job in (send, send_in_order, keys, transact, consume, pull)}[task]()
