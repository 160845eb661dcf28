"""examples/sqlite_offsets.py books each order exactly once."""

import importlib
import json
import random
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from harness.waiting import wait_until

ORDERS = 100_000
TOPIC, GROUP = "orders", "bookings"
FENCED = "is not the expected one"


class Shop:
    """The example's database, its members, and the orders that they were sent."""

    def __init__(self, ullage, built, processes, directory, name_servers):
        self._ullage, self._built, self._processes = ullage, built, processes
        self._name_servers, self._path = name_servers, directory / "bookings.db"
        self.sent = 0

    def start_member(self):
        member = self._processes.start(
            *[sys.executable, self._built.root / "examples/sqlite_offsets.py"],
            *[self._name_servers, self._path],
            environment={
                "PYTHONPATH": str(self._built.root / "bindings/python"),
                "ULLAGE_LIBRARY": str(self._built.shared_library),
                "ULLAGE_CLIENT_IP": "127.0.0.1",
                # So that there is work under way at each fault, however quick the machine.
                "ULLAGE_RATE_LIMIT_MESSAGES": "1000",
            },
        )
        member.wait_until(lambda: "assigned" in member.stderr, "its queues")
        return member

    def send(self, count):
        options = {"client_ip": "127.0.0.1", "send_timeout_ms": "30s", "send_retries": 0}
        with self._ullage.Producer(name_servers=self._name_servers, **options) as producer:
            for first in range(self.sent, self.sent + count, 50):
                numbers = range(first, min(first + 50, self.sent + count))
                bodies = (json.dumps({"number": number, "amount": 5}) for number in numbers)
                producer.send_batch(self._ullage.OutgoingMessage(TOPIC, body) for body in bodies)
        self.sent += count

    @contextmanager
    def database(self):
        with closing(sqlite3.connect(self._path, timeout=120)) as database, database:
            yield database

    def booked(self):
        with self.database() as database:
            return sorted(number for (number,) in database.execute("SELECT number FROM bookings"))

    def count(self):
        with self.database() as database:
            return database.execute("SELECT count(*) FROM bookings").fetchone()[0]

    def wait_for_bookings(self, count=None):
        count = count or self.sent
        wait_until(lambda: self.count() >= count, f"{count} bookings", 180)


def test_the_stored_offset_decides_and_fences(ullage, built, processes, tmp_path):
    with importlib.import_module("ullage.testing").MockCluster() as mock:
        mock.create_topic(TOPIC, 1)
        shop = Shop(ullage, built, processes, tmp_path, mock.name_servers)
        shop.send(5)
        member = shop.start_member()
        shop.wait_for_bookings()
        assert member.stop() == 0

        # The database is restored from a backup, and so is behind the broker's offset.
        with shop.database() as database:
            database.executescript(
                "DELETE FROM bookings WHERE number > 2; UPDATE offsets SET next=3"
            )
        member = shop.start_member()
        shop.wait_for_bookings()
        assert FENCED not in member.stderr

        # Another owner books the next order first.
        with shop.database() as database:
            database.executescript("INSERT INTO bookings VALUES (5, 5); UPDATE offsets SET next=6")
        shop.send(3)
        shop.wait_for_bookings()
        assert FENCED in member.stderr

        # An order that fails is skipped, and replayed from the retry topic after the mending.
        with shop.database() as database:
            refusal = "WHEN new.number = 8 BEGIN SELECT raise(FAIL, 'refused'); END"
            database.execute(f"CREATE TRIGGER refusal BEFORE INSERT ON bookings {refusal}")
        shop.send(2)
        member.wait_until(lambda: "refused" in member.stderr, "the failure")
        with ullage.Admin(name_servers=mock.name_servers) as admin:
            assert admin.skip_message(GROUP, ullage.Queue(TOPIC, "broker-a", 0), 8)
            shop.wait_for_bookings(9)
            with shop.database() as database:
                database.execute("DROP TRIGGER refusal")
            assert admin.replay_dead_letters(GROUP) == 1
        shop.wait_for_bookings()
        assert member.stop() == 0
    assert shop.booked() == list(range(10))


@pytest.mark.release
def test_100000_orders_are_booked_once_through_kills_freezes_and_restarts(
    ullage, start_cluster, built, processes, tmp_path
):
    seed = random.randrange(2**32)
    print(f"seed {seed}")
    chance, cluster = random.Random(seed), start_cluster("one")
    cluster.admin.create_topic(TOPIC, 6)
    shop = Shop(ullage, built, processes, tmp_path, cluster.name_servers)
    members = [shop.start_member() for _ in range(3)]

    def kill():
        members.pop(chance.randrange(3)).kill()
        shop.wait_for_bookings()
        members.append(shop.start_member())

    def kill_and_replace_at_once():
        members.pop(chance.randrange(3)).kill()
        members.append(shop.start_member())

    def restart_each():
        for _ in range(3):
            assert members.pop(0).stop() == 0
            members.append(shop.start_member())

    def freeze_briefly():
        frozen = chance.choice(members).process
        frozen.send_signal(signal.SIGSTOP)
        time.sleep(chance.uniform(0.5, 3))
        frozen.send_signal(signal.SIGCONT)

    def freeze_until_replaced():
        frozen = chance.choice(members)
        # Its handler waits for this lock, so it is frozen with a message and without the lock.
        with shop.database() as database:
            database.execute("BEGIN IMMEDIATE")
            time.sleep(1)
            frozen.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: is_frozen(frozen), "the freeze")
        warnings = frozen.stderr.count(FENCED)
        # A broker keeps a silent member for two minutes, but forgets it in a restart.
        cluster.restart("broker-a")
        shop.wait_for_bookings()
        frozen.process.send_signal(signal.SIGCONT)
        frozen.wait_until(lambda: frozen.stderr.count(FENCED) > warnings, "the fence")

    faults = [kill, kill_and_replace_at_once, restart_each, freeze_briefly] * 2
    faults += [kill, freeze_until_replaced]
    chance.shuffle(faults)
    for fault in faults:
        wait_until(lambda: len(cluster.admin.members(GROUP)) == 3, "three members")
        before = shop.sent
        shop.send(ORDERS // len(faults))
        shop.wait_for_bookings(before + chance.randint(1, 1000))
        began, left = time.monotonic(), shop.sent - shop.count()
        fault()
        shop.wait_for_bookings()
        print(f"{fault.__name__} with {left} orders to go: {time.monotonic() - began:.1f} s")
    assert [member.stop() for member in members] == [0, 0, 0]
    assert sum(cluster.admin.max_offsets(TOPIC).values()) == ORDERS
    assert shop.booked() == list(range(ORDERS))


def is_frozen(member):
    tasks = Path(f"/proc/{member.process.pid}/task").iterdir()
    return all("State:\tT" in (task / "status").read_text() for task in tasks)
