"""Programs that use the package carelessly: `guests.py NAME NAME_SERVERS`.

The topic has ten messages. test_guests.py starts each, and checks what it leaves behind.
"""

import gc
import itertools
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from support import PATIENCE, TOPIC, consumer_of, fill, producer_of, wait_until

import ullage
from ullage.testing import MockCluster


def refused(action, code):
    try:
        action()
    except ullage.UllageError as error:
        assert error.code is code, error
        return str(error)
    raise AssertionError("it was not refused")


def read(consumer, count):
    """Acknowledges that many, and returns the last."""
    for _ in range(count):
        [message] = consumer.poll(PATIENCE)
        message.ack()
    return message


def threads_named(prefix):
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text().strip())
        except OSError:  # It has just ended.
            continue
    names += [thread.name for thread in threading.enumerate()]
    return [name for name in names if name.startswith(prefix)]


def pre_fork(address):
    """Children leave through the parent's `with` blocks, its loop and its exit handlers."""
    with producer_of(address) as producer, consumer_of(address) as consumer:
        producer.send(TOPIC, "10")
        for message in consumer:
            with message:
                if message.body == b"5":
                    if os.fork() == 0:
                        for action in message.ack, consumer.poll:
                            refused(action, ullage.ErrorCode.FORKED)
                        producer.send(TOPIC, "11")
                        sys.exit(0)
                    assert os.wait()[1] == 0
                elif message.body == b"11":
                    consumer.begin_close()


def inherit_a_producer(address):
    """Each process sends its own buffer once, under the options as they were at the fork."""
    producer, closed = producer_of(address), producer_of(address)
    closed.close()
    producer.set("send_linger_ms", 10_000)
    buffered = producer.send_async(TOPIC, "the parent's")
    if os.fork() == 0:
        refused(lambda: closed.send(TOPIC, "x"), ullage.ErrorCode.CLOSED)
        together = threading.Barrier(4)

        def send(_):
            together.wait()
            return producer.send_async(TOPIC, "the child's")

        with ThreadPoolExecutor(4) as pool:
            futures = list(pool.map(send, range(4)))
        assert not wait(futures, 0.2).done
        assert producer.stats()["unfinished"] == 4
        sys.exit(0)
    assert os.wait()[1] == 0
    producer.close()
    assert buffered.result(0).attempts == 1


def send_from_pool(address):
    with producer_of(address) as producer:
        return producer.send_async(TOPIC, "pooled").result(PATIENCE)


def process_pool(address):
    seen = []
    with consumer_of(address) as consumer:
        consumer.start(seen.append)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert len({result.id for result in pool.map(send_from_pool, [address] * 2)}) == 2
        wait_until(lambda: len(seen) == 12)


def send_and_return(address):
    global kept
    kept = producer_of(address, send_linger_ms=10_000)
    for _ in range(200):
        kept.send_async(TOPIC, "still in the buffer")


def send_from_a_thread_that_outlasts_the_target(address):
    def send():
        threading.main_thread().join()
        producer.send(TOPIC, "late")
        producer.set("send_linger_ms", 10_000)
        producer.send_async(TOPIC, "still in the buffer")

    global kept
    kept = producer = producer_of(address)
    threading.Thread(target=send).start()


def run_child(method, target, address):
    child = multiprocessing.get_context(method).Process(target=target, args=[address])
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0


def children_end_without_close(address):
    with producer_of(address) as producer:
        for method in "fork", "forkserver", "spawn":
            run_child(method, send_and_return, address)
        producer.send(TOPIC, "the parent's producer is unharmed")


def child_ends_before_its_thread(address):
    run_child("fork", send_from_a_thread_that_outlasts_the_target, address)


def exit_without_close(address):
    global kept
    consumer, producer = consumer_of(address), producer_of(address, send_linger_ms=10_000)
    messages = iter(consumer)
    for _ in range(7):
        next(messages).ack()
    consumer.pause()
    producer.send_async(TOPIC, "still in the buffer")
    idle = consumer_of(address, group="idle")
    idle.start(lambda message: None)
    kept = consumer, producer, messages, idle, MockCluster(), ullage.Admin(name_servers=address)


def close_during_teardown(address):
    class Owner:
        def __del__(self):
            self.producer.close()

    global kept
    kept = Owner()
    kept.producer = producer_of(address)
    kept.producer.send(TOPIC, "leaves a helper thread idle")


def exit_with_a_stuck_handler(address):
    global kept
    began = threading.Event()
    kept = consumer_of(address, concurrency=1, drain_timeout_ms=100)
    kept.start(lambda message: began.set() or threading.Event().wait())
    assert began.wait(PATIENCE)


def collect_polled_consumer(address):
    cycle = [consumer_of(address)]
    cycle.append(cycle)
    for message in itertools.islice(cycle[0], 10):
        message.ack()
    del cycle
    gc.collect()
    wait_until(lambda: not threads_named("ullage"))
    os._exit(0)  # What is committed must not be owed to the exit handlers.


def forget_running_consumer(address):
    seen = []
    consumer = consumer_of(address)
    consumer.start(seen.append)
    forgotten = weakref.ref(consumer)
    del consumer
    gc.collect()
    fill(address, 5, first=10)
    wait_until(lambda: len(seen) == 15)
    forgotten().close()
    wait_until(lambda: forgotten() is None)


def close_from_handler(address):
    consumer = consumer_of(address, concurrency=1)
    consumer.run(lambda message: consumer.close() if message.body == b"3" else None)


def close_during_blocked_poll(address):
    consumer = consumer_of(address)
    read(consumer, 10)
    ends = []
    poller = threading.Thread(
        target=lambda: ends.append(refused(consumer.poll, ullage.ErrorCode.CLOSED))
    )
    poller.start()
    # This thread runs meanwhile only if the poll has released the GIL.
    wait_until(lambda: sys._current_frames()[poller.ident].f_code.co_name == "call")
    consumer.close()
    poller.join()
    assert ends


def outlive_the_consumer(address):
    consumer = consumer_of(address)
    message = read(consumer, 10)
    del consumer
    gc.collect()
    assert (message.body, message.topic, message.offset) == (b"9", TOPIC, 9)
    assert message.id in message.properties.values()
    for settle in message.ack, message.retry, message.dead_letter, message.release:
        refused(settle, ullage.ErrorCode.CLOSED)


def without_a_home(address):
    with consumer_of(address) as consumer:
        read(consumer, 10)


def broadcast_without_a_home(address):
    why = refused(lambda: consumer_of(address, model="broadcast"), ullage.ErrorCode.IO)
    assert ".ullage" in why, why


def open_and_close_often(address):
    def descriptors_after_a_visit():
        with producer_of(address) as producer, consumer_of(address) as consumer:
            producer.send(TOPIC, "x")
            consumer.fileno()
            read(consumer, 1)
        del producer, consumer
        wait_until(lambda: set(threads_named("ullage")) <= {"ullage-call"})
        return len(os.listdir("/proc/self/fd"))

    gc.disable()
    first = descriptors_after_a_visit()
    for _ in range(4):
        descriptors_after_a_visit()
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= first)


def two_clusters(address):
    with MockCluster(version=4) as other:
        other.create_topic(TOPIC, 1)
        fill(other.name_servers, 3)
        with consumer_of(address) as first, consumer_of(other.name_servers) as second:
            assert (read(second, 3).body, read(first, 10).body) == (b"2", b"9")
            assert second.poll(0.05) == []


def interrupt(wait):
    """Presses Ctrl-C during a wait that would otherwise outlast the test."""

    def is_waiting():
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        names = [frame.f_code.co_name for frame, _ in stack]
        # Starting a thread waits too.
        return names[0] in ("call", "interruptible", "wait") and "start" not in names

    def press():
        wait_until(is_waiting)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.1, press).start()
    try:
        wait()
    except KeyboardInterrupt:
        return
    raise AssertionError("it returned")


def interrupt_the_consumer(address):
    with consumer_of(address) as consumer:
        read(consumer, 10)
        interrupt(consumer.poll)
        interrupt(lambda: list(consumer))
        interrupt(lambda: consumer.run(print))
        assert consumer.stats()["state"] == "closed"
    stuck = consumer_of(address, group="stuck", drain_timeout_ms="1h")
    [message] = stuck.poll(PATIENCE)
    interrupt(lambda: stuck.leave(3600))
    interrupt(lambda: stuck.close(3600))
    message.ack()


def interrupt_the_producer(address):
    # The sends that the close cuts short would be logged.
    logging.getLogger("ullage").setLevel(logging.ERROR)
    patient = {"request_timeout_ms": "10min", "send_timeout_ms": "1h"}
    frozen = MockCluster()
    frozen.freeze_node("name-server-1")
    interrupt(lambda: ullage.Admin(name_servers=frozen.name_servers, **patient).route(TOPIC))
    producer = producer_of(
        frozen.name_servers, send_buffer_bytes=16384, send_async_timeout_ms="1h", **patient
    )
    interrupt(lambda: producer.send(TOPIC, "x"))
    interrupt(lambda: [producer.send_async(TOPIC, "x", wait=3600) for _ in range(100)])
    interrupt(producer.flush)
    interrupt(lambda: producer.close(3600))
    refused(lambda: producer.close(0), ullage.ErrorCode.TIMED_OUT)


def interrupt_a_busy_loop(address):
    """Ctrl-C at every line of the package that a loop runs: none is swallowed, or loses a message."""
    package, finished = os.path.dirname(ullage.__file__), set()

    def forgive_drops():
        """An interrupt between the loop and the block drops a message, as the next loop says."""
        gc.collect(1)
        consumer._member.ledger.has_dropped = False

    def interrupted_at(line):
        def trace(frame, event, _):
            if not frame.f_code.co_filename.startswith(package):
                return None
            if event == "line" and next(lines) == line:
                raised.append(frame.f_code.co_name)
                raise KeyboardInterrupt
            return trace

        lines, raised = itertools.count(), []
        forgive_drops()
        messages = consumer.messages()
        try:
            sys.settrace(trace)
            for message in itertools.islice(messages, 4):
                with message:
                    finished.add(message.body)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
            messages.close()
        assert not raised, f"swallowed in {raised}"
        return False

    fill(address, 1990, first=10)
    # What an interrupt leaves in flight times out.
    with consumer_of(address, consume_timeout_ms=500, max_retries=1000) as consumer:
        logging.getLogger("ullage").setLevel(logging.ERROR)
        wait_until(lambda: any(row["held_messages"] > 900 for row in consumer.stats()["queues"]))
        assert 100 < sum(map(interrupted_at, range(600))) < 600
        forgive_drops()
        for message in consumer.messages(idle_timeout=PATIENCE):
            with message:
                finished.add(message.body)
            if len(finished) == 2000:
                consumer.begin_close()
    assert len(finished) == 2000


def stop_on_sigterm(address):
    with consumer_of(address) as consumer:
        signal.signal(signal.SIGTERM, lambda *_: consumer.begin_close())
        for message in consumer:
            with message:
                if message.body == b"6":
                    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A busy machine can miss the second that a close at exit or collection gets.
    ullage._consumer._ABANDON_MS = 30_000
    globals()[sys.argv[1]](sys.argv[2])
