"""A handler's threads start when they are needed, and end when they are not."""

import threading

import pytest
from support import PATIENCE, committed, consumer_of, fill, wait_until

from ullage import _crew, _workers


def handle_together(consumer, count):
    """Starts a handler that returns only once `count` calls run. Gives the set of its threads."""

    def handle(_):
        threads.add(threading.current_thread())
        together.wait(PATIENCE)

    threads, together = set(), threading.Barrier(count)
    consumer.start(handle)
    return threads


def alive(threads):
    return sum(thread.is_alive() for thread in threads.copy())


def test_idle_workers_end_and_others_start_for_the_next_work(
    cluster, address, consume, monkeypatch
):
    monkeypatch.setattr(_crew, "_RETIRE_AFTER_SECONDS", 0.05)
    consumer = consume(concurrency=8, commit_interval_ms=10)
    threads = handle_together(consumer, 8)
    for total in 8, 16:
        fill(address, 8)
        wait_until(lambda total=total: committed(cluster) == total)
        wait_until(lambda: alive(threads) <= 1)
    assert len(threads) >= 15
    assert consumer.stats()["totals"]["retried"] == 0


def test_a_close_ends_the_workers_that_rest(cluster, address, monkeypatch):
    monkeypatch.setattr(_crew, "_RETIRE_AFTER_SECONDS", 10 * PATIENCE)
    fill(address, 8)
    with consumer_of(address, commit_interval_ms=10) as consumer:
        threads = handle_together(consumer, 8)
        wait_until(lambda: committed(cluster) == 8)
        assert alive(threads) == 8
    wait_until(lambda: not alive(threads))


def test_a_stuck_handler_holds_up_no_other_message_or_consumer(address, consume):
    def handle(message):
        if message.body == b"0":
            go_on.wait(PATIENCE)
        else:
            seen.append(message.body)

    seen, go_on = [], threading.Event()
    fill(address, 100)
    for group in "abc":
        consume(group=group).start(handle)
    wait_until(lambda: len(seen) == 3 * 99)
    go_on.set()


def test_without_new_threads_the_work_goes_on(cluster, address, consume, monkeypatch):
    def refuse(*_):
        refused.set()
        raise RuntimeError("can't start new thread")

    refused, consumer = threading.Event(), consume(commit_interval_ms=10)
    consumer.start(lambda _: refused.wait(PATIENCE))
    monkeypatch.setattr(_crew, "start_thread", refuse)
    fill(address, 5)
    wait_until(lambda: committed(cluster) == 5)
    assert refused.is_set()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_worker_that_ends_is_replaced(cluster, address, consume, monkeypatch):
    def finish_one(message, outcome):
        attempts.append(message.attempt)
        if len(attempts) == 2:
            raise MemoryError
        return real_finish_one(message, outcome)

    attempts, real_finish_one = [], _workers.finish_one
    monkeypatch.setattr(_workers, "finish_one", finish_one)
    fill(address, 2)
    consume(commit_interval_ms=10, batch_size=2, batch_wait_ms=1000).start(lambda _: None)
    wait_until(lambda: committed(cluster) == 2)
    assert attempts == [1, 1, 1]


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("is_afterwards", [False, True])
def test_a_hook_that_always_exits_is_only_logged(
    cluster, address, consume, caplog, kind, is_afterwards
):
    def fail(*_):
        raise kind

    fill(address, 2)
    seen, around = [], (lambda _: fail) if is_afterwards else fail
    consume(around_handler=around, commit_interval_ms=10).start(seen.append)
    wait_until(lambda: committed(cluster) == 2)
    assert (len(seen), caplog.text.count("a hook failed")) == (2, 2)
