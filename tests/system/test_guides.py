"""Runs the Python examples of the main guides on the mock."""

import importlib
import signal
import sqlite3
import threading
from contextlib import ExitStack, closing

import pytest

from harness import readme

PATIENT = {"request_timeout_ms": 30_000, "send_timeout_ms": 40_000}
TABLES = """
CREATE TABLE outcomes (id PRIMARY KEY, outcome);
CREATE TABLE orders (id);
CREATE TABLE handled (id PRIMARY KEY);
CREATE TABLE bills (body);
"""


def rows(table):
    with closing(sqlite3.connect("shop.db")) as db:
        return db.execute(f"SELECT * FROM {table}").fetchall()


@pytest.fixture
def testing(ullage):
    return importlib.import_module("ullage.testing")


@pytest.fixture
def in_memory(testing):
    with testing.MockCluster() as cluster:
        cluster.create_topic("orders")
        cluster.create_topic("payments")
        yield cluster


@pytest.fixture
def run_page(ullage, built, in_memory, monkeypatch, tmp_path, wait_until):
    """Runs a page's examples among the names that it takes for granted, and returns the names."""
    clients, address = ExitStack(), in_memory.name_servers

    def patient(kind):
        return lambda **options: clients.enter_context(kind(**options, **PATIENT))

    def run_until_one_is_handled(consumer, handler):
        handled = threading.Event()

        def handle(message):
            handler(message)
            handled.set()

        consumer.start(handle)
        producer = ullage.Producer(name_servers=address)
        wait_until(lambda: producer.send("orders", b"order") and handled.is_set(), "a message")

    def run_page(name, order=list, **given):
        names = {"ullage": ullage, "address": address, "alert": print, "handle": print, **given}
        examples = readme.examples("python", built.root / "docs" / name)
        assert examples
        for example in order(examples):
            if "consumer" in names and not names["consumer"].health()["live"]:
                names["consumer"] = ullage.Consumer(name_servers=address, group="reopened")
            exec(example, names)  # noqa: S102
        return names

    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as db:
        db.executescript(TABLES)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(ullage.Consumer, "run", run_until_one_is_handled)
    for kind in "Consumer", "Producer", "Reader":
        monkeypatch.setattr(ullage, kind, patient(getattr(ullage, kind)))
    with clients:
        yield run_page


def test_receiving(ullage, testing, run_page):
    names = run_page("consuming.md", charge=print)
    names["charge"] = int
    message = testing.make_message("orders", "no number")
    names["handle"](message)
    assert message.outcome == ullage.Outcome.DEAD_LETTER


def test_sending(run_page, in_memory):
    run_page("sending.md")
    assert len({message.id for message in in_memory.sent("orders")}) == 1002


def test_ordering(run_page, in_memory):
    run_page("ordering.md")
    steps = [it for it in in_memory.sent("orders") if it.sharding_key == "order-1"]
    assert [step.body for step in steps] == [b"placed", b"paid", b"shipped"]


def test_deploying(run_page):
    assert run_page("rebalancing.md")["consumer"].get("model") == "broadcast"


def test_starting(ullage, run_page, in_memory):
    ullage.Producer(name_servers=in_memory.name_servers).send("orders", b"old")
    (message,) = run_page("starting.md")["consumer"].poll(60)
    message.ack()
    assert message.body == b"old"


def test_limits(run_page):
    consumer = run_page("flow-control.md")["consumer"]
    assert (consumer.rate_limit_messages, consumer.concurrency) == (2000, "auto")


def test_reading(ullage, run_page, in_memory):
    producer = ullage.Producer(name_servers=in_memory.name_servers)
    producer.send("orders", b"order-1", tags="paid")
    assert run_page("reader.md")["message"].body == b"order-1"


def test_the_checker_commits_saved_work_and_fences_out_the_rest(ullage, testing, run_page):
    names = run_page("transactions.md", reversed, body=b"order", order_id="order-1")
    saved = testing.make_message("orders", "order", id=names["transaction"].id)
    assert names["check"](saved) == ullage.TransactionState.COMMIT
    missing = testing.make_message("orders", "order")
    assert names["check"](missing) == ullage.TransactionState.ROLLBACK
    with pytest.raises(sqlite3.IntegrityError):
        names["save_order"]("order-2", missing.id)
    assert rows("orders") == [("order-1",)]


def test_the_idempotent_handler_bills_a_repeat_once(testing, run_page):
    handle, message = run_page("guarantees.md")["handle"], testing.make_message("orders", "order")
    handle(message)
    handle(message)
    assert rows("bills") == [(b"order",)]


def test_the_hook_adds_its_property_and_times_the_send(run_page, in_memory, capsys):
    run_page("tracing.md", lambda examples: examples[:1])["producer"].send("orders", b"order")
    assert in_memory.sent("orders")[0].properties["origin"] == "checkout"
    assert capsys.readouterr().out.startswith("orders None ")
