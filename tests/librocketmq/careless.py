"""Uses the library as the official Python client does: callbacks raise, and nothing is closed."""

import ctypes
import os
import sys
import threading
import time
from ctypes import c_int, c_void_p

library, task = ctypes.CDLL(sys.argv[1]), sys.argv[2]
for create in "CreateProducer", "CreatePushConsumer", "CreateMessage":
    getattr(library, create).restype = c_void_p
library.GetMessageBody.restype = ctypes.c_char_p
is_retried = threading.Event()


@ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
def handle(_, address):
    message = c_void_p(address)
    body, retries = library.GetMessageBody(message), library.GetMessageReconsumeTimes(message)
    if body == b"good":
        return 0
    if retries == 0:
        raise ValueError("the first attempt fails")
    print(body.decode(), flush=True)
    is_retried.set()
    while True:
        time.sleep(0.001)


if task == "send":
    producer = c_void_p(library.CreateProducer(b"shop"))
    message = c_void_p(library.CreateMessage(b"orders"))
    assert library.StartProducer(producer) == 0
    assert library.SetMessageBody(message, sys.argv[3].encode()) == 0
    if sys.argv[3] == "good":
        ignore = ctypes.CFUNCTYPE(None)(lambda: None)
        assert library.SendMessageAsync(producer, message, ignore, ignore) == 0
    else:
        assert library.SendMessageOneway(producer, message) == 0
        os._exit(0)
else:
    consumer = c_void_p(library.CreatePushConsumer(b"billing"))
    assert library.Subscribe(consumer, b"orders", b"*") == 0
    assert library.RegisterMessageCallbackOrderly(consumer, handle) == 0
    assert library.SetPushConsumerThreadCount(consumer, 1) == 0
    assert library.StartPushConsumer(consumer) == 0
    assert is_retried.wait(60)
