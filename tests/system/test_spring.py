"""The Spring Boot starter: its own tests on each Boot, and the move of examples/spring-shop."""

import json
import re
import signal
import sqlite3
import threading
import time
import urllib.error
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, groupby

import pytest

from harness import spring
from harness.cache import free_port

pytestmark = pytest.mark.release

ORDERS, STEPS = "shop-orders", "shop-steps"
GROUPS = {"shop-billing": ORDERS, "shop-tracking": STEPS}
PARCELS = 16


@pytest.fixture(scope="module")
def jars(built):
    return spring.starter(built.static_library)


@pytest.mark.parametrize("boot", spring.BOOTS)
def test_the_one_jar_passes_its_tests(jars, boot, tmp_path):
    spring.run_tests(jars, boot, tmp_path)


def test_editors_learn_every_option_of_consumers_and_producers(jars, built):
    with zipfile.ZipFile(next(iter(jars))) as jar:
        metadata = json.loads(jar.read("META-INF/spring-configuration-metadata.json"))
    sections = (built.root / "docs/options.md").read_text().split("\n## ")
    tables = [
        it for it in sections if "| Option |" in it and not it.startswith(("Admin", "Reader"))
    ]
    options = re.findall(r"^\| `(\w+)`", "\n".join(tables), re.MULTILINE)
    assert "name_servers" in options
    names = {entry["name"] for entry in metadata["properties"]}
    assert {f"ullage.{option.replace('_', '-')}" for option in options} <= names


class Shop:
    """Instances of the example on one database, and customers who use those that are open."""

    def __init__(self, cluster, processes, directory):
        self.cluster, self.processes, self.directory = cluster, processes, directory
        self.ports = {}
        self.serving = threading.Lock()
        self.placed, self.refused, self.steps = {}, set(), 0

    def start(self, jar, name, web=True):
        port = free_port()
        properties = {
            "user.home": self.directory,
            "rocketmq.name-server": self.cluster.name_servers,
            "ullage.client-ip": "127.0.0.1",
            "shop.database": self.directory / "shop.db",
            "shop.instance": name,
            "server.port": port,
            "spring.main.web-application-type": "servlet" if web else "none",
        }
        options = [f"-D{key}={value}" for key, value in properties.items()]
        light = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"]
        child = self.processes.start("java", *light, *options, "-jar", jar)
        child.wait_until(lambda: "Started Shop" in child.stdout, "its start")
        if web:
            with self.serving:
                self.ports[name] = port
        return child

    def stop(self, child, name):
        with self.serving:
            self.ports.pop(name, None)
        assert child.stop() == 128 + signal.SIGTERM

    def serve(self, done):
        """Every tenth order breaks a rule of the database, after its half message is stored.

        It has the id of the saved order before it, which must not mislead a checker.
        """
        for number in count():
            if done.is_set():
                return
            with self.serving:
                ports = list(self.ports.values())
                port = ports[number // 10 % len(ports)]
                cents = number % 10
                order = f"order-{number if cents else number - 1}"
                assert post(port, f"orders/{order}?cents={cents}") == (200 if cents else 500)
                self.placed.update({order: cents}) if cents else self.refused.add(order)
                step, parcel = divmod(number, PARCELS)
                assert post(port, f"parcels/parcel-{parcel}/steps/{step}") == 200
                self.steps += 1
            # This sets the rate of the load, and lets others take the lock.
            time.sleep(0.01)

    def rows(self, query):
        with closing(sqlite3.connect(self.directory / "shop.db", timeout=30)) as database:
            return database.execute(query).fetchall()

    def recent_workers(self):
        """The instances that have both billed and tracked of late."""
        latest = "SELECT instance FROM {} ORDER BY rowid DESC LIMIT 64"
        bills, steps = (self.rows(latest.format(table)) for table in ("bills", "steps"))
        return {name for (name,) in set(bills) & set(steps)}


def post(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/{path}", b"", timeout=60) as response:
            return response.status
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code


def test_a_service_moves_from_the_official_starter_and_loses_nothing(
    jars, cluster, processes, tmp_path, wait_until
):
    before, after = (spring.example(jars, version, tmp_path) for version in ("before", "after"))
    for topic in GROUPS.values():
        cluster.admin.create_topic(topic, 2)
    shop = Shop(cluster, processes, tmp_path)
    old = shop.start(before, "old")
    # The official client starts at a queue's end, so the service must have been running.
    for group, topic in GROUPS.items():
        for queue in cluster.admin.queues(topic):
            cluster.admin.set_group_offset(group, topic, queue, 0)

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        customers = pool.submit(shop.serve, done)

        def await_workers(*names):
            def is_so():
                return customers.result() if customers.done() else shop.recent_workers() == {*names}

            wait_until(is_so, f"{names} to share both groups", 120)

        try:
            await_workers("old")
            new = shop.start(after, "new")
            await_workers("old", "new")
            worker = shop.start(after, "worker", web=False)
            await_workers("old", "new", "worker")
            shop.stop(old, "old")
            await_workers("new", "worker")
            shop.stop(worker, "worker")
            await_workers("new")
        finally:
            done.set()
        customers.result()

    def is_drained():
        billed = shop.rows("SELECT DISTINCT order_id FROM bills")
        tracked = shop.rows("SELECT DISTINCT parcel, number FROM steps")
        return len(billed) >= len(shop.placed) and len(tracked) >= shop.steps

    wait_until(is_drained, "every bill and step")
    # The old instance left its refused orders to checks, which either kind answers.
    wait_until(lambda: len(shop.rows("SELECT * FROM orders WHERE id IS NULL")) > 1, "two checks")
    shop.stop(new, "new")

    bills = shop.rows("SELECT order_id, cents FROM bills")
    assert set(bills) == set(shop.placed.items())
    steps = shop.rows("SELECT parcel, number FROM steps ORDER BY parcel, rowid")
    for parcel, rows in groupby(steps, lambda row: row[0]):
        firsts = list(dict.fromkeys(number for _, number in rows))
        assert firsts == list(range(len(firsts))), parcel
    # Each step of a parcel lies in one queue, whichever starter sent it.
    homes = {
        (json.loads(record.body)["parcel"], queue)
        for queue in cluster.admin.queues(STEPS)
        for record in cluster.admin.pull(STEPS, queue)
    }
    assert len(homes) == PARCELS
    for group, topic in GROUPS.items():
        ends = cluster.admin.max_offsets(topic)
        assert ends.items() <= cluster.admin.group_offsets(group, topic).items()
    print(
        f"{len(shop.placed)} orders, {len(shop.refused)} refused, {shop.steps} steps; repeated:"
        f" {len(bills) - len(shop.placed)} bills, {len(steps) - shop.steps} steps"
    )
