"""The Python package inside web servers, installed outside the checkout."""

import http.client
import importlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cache import free_port
from harness.command_line import CommandLine
from harness.prometheus import Metrics, scrape

BLOCKED_MAX_MS = 50
PRELOADED = """
import os, ullage

producer = ullage.Producer(environment=True)
producer.send("orders", "from the master")

def app(environ, start_response):
    producer.send("orders", "stored")
    producer.set("send_linger_ms", 10_000)
    producer.send_async("orders", "left in the buffer")
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
"""


@pytest.fixture(scope="module")
def installed(built, tmp_path_factory):
    """A directory with the package and the example."""
    directory = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
    offline = ["--no-index", "--no-build-isolation"]
    subprocess.run(
        [*pip, "install", *offline, f"--target={directory}", built.root / "bindings/python"],
        env={**os.environ, "ULLAGE_LIBRARY": str(built.shared_library)},
        check=True,
    )
    for file in "examples/fastapi_service.py", "tests/bindings/watched_service.py":
        shutil.copy(built.root / file, directory)
    return directory


class Server:
    def __init__(self, processes, directory, name_servers, port, *command):
        self.port = port
        variables = {"NAMESRV_ADDR": name_servers, "ULLAGE_CLIENT_IP": "127.0.0.1"}
        outside = ["env", "-C", directory, "-u", "ULLAGE_LIBRARY", "-u", "PYTHONPATH"]
        self.child = processes.start(
            *outside, sys.executable, "-m", *command, environment=variables
        )

    def ask(self, method, path, body=None):
        """The status is None if the server does not answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        except (ConnectionError, http.client.HTTPException):
            return None, b""
        finally:
            connection.close()


class Service(Server):
    def __init__(self, processes, directory, name_servers):
        port = free_port()
        options = ["--host=127.0.0.1", f"--port={port}", "--no-access-log"]
        command = ["uvicorn", "watched_service:app", *options]
        super().__init__(processes, directory, name_servers, port, *command)

    def wait_until_it_is(self, state):
        self.child.wait_until(lambda: self.ask("GET", f"/{state}")[0] == 200, f"being {state}")
        return self

    def place(self, number):
        return self.ask("POST", "/orders", json.dumps({"number": number, "amount": 5}))[0]

    def billed(self):
        return [int(number) for number in re.findall(r"billed order (\d+)\n", self.child.stderr)]

    def stop(self):
        """Returns the watch's report. uvicorn ends by raising the signal again."""
        assert self.child.stop() in (0, -signal.SIGTERM)
        assert "Application shutdown complete" in self.child.stderr
        assert "Traceback" not in self.child.stderr
        return self.child.json_lines()[-1]


def test_the_fastapi_example_serves_and_stops(installed, built, mock, processes, wait_until):
    address = mock.stdout.strip()
    service = Service(processes, installed, address).wait_until_it_is("live")
    status, problems = service.ask("GET", "/ready")
    assert (status, len(json.loads(problems)) > 0) == (503, True)
    CommandLine(built.command, processes, address).run("topic", "create", "-t", "orders")
    assert service.wait_until_it_is("ready").place(7) == 202
    wait_until(lambda: service.billed() == [7], "the bill")

    def has_counted():
        page = Metrics(scrape(f"http://127.0.0.1:{service.port}/metrics"))
        return page.values("ullage_consumer_acknowledged_messages_total", group="billing") and page

    page = wait_until(has_counted, "the metrics")
    assert page.values("ullage_consumer_delivered_messages_total", group="billing") == [1]
    assert page.values("ullage_consumer_pull_latency_seconds_bucket", le="+Inf")
    assert service.ask("POST", "/block")[0] == 200
    assert service.stop()["blocked_ms"] > BLOCKED_MAX_MS


@pytest.mark.release
def test_two_instances_under_load_restart_with_no_loss_repeat_or_blocked_loop(
    installed, start_cluster, processes, wait_until
):
    cluster = start_cluster("two-masters")
    cluster.admin.create_topic("orders", 4)
    everyone, reports, accepted = [], [], []
    numbers, is_over = itertools.count(), threading.Event()

    def start():
        everyone.append(Service(processes, installed, cluster.name_servers))
        return everyone[-1].wait_until_it_is("ready")

    def load():
        while not is_over.is_set():
            number = next(numbers)
            # One that is refused or cut off goes to the other, as with a load balancer.
            for service in serving[number % 2], serving[1 - number % 2]:
                if service.place(number) == 202:
                    accepted.append(number)
                    break

    def wait_for_work():
        marks = [(service, len(service.billed()) + 300) for service in serving]
        wait_until(lambda: all(len(it.billed()) >= mark for it, mark in marks), "more bills")
        for service in serving:
            assert service.ask("GET", "/metrics")[0] == 200

    serving = [start(), start()]
    with ThreadPoolExecutor(16) as pool:
        try:
            loads = [pool.submit(load) for _ in range(16)]
            for place in 0, 1, 0, 1:
                wait_for_work()
                reports.append(serving[place].stop())
                serving[place] = start()
            wait_for_work()
        finally:
            is_over.set()
    assert [each.exception() for each in loads] == [None] * 16

    def billed():
        return Counter(number for service in everyone for number in service.billed())

    wait_until(lambda: set(accepted) <= set(billed()), "the last bills")
    reports += [service.stop() for service in serving]
    print(f"{len(accepted)} orders; the longest waits of each event loop: {reports}")
    stored = Counter(
        json.loads(record.body)["number"] for record in cluster.admin.records("orders")
    )
    assert billed() == stored == Counter(accepted)
    assert max(report["blocked_ms"] for report in reports) <= BLOCKED_MAX_MS


def test_a_preloaded_producer_sends_from_each_of_gunicorns_workers(
    installed, ullage, processes, wait_until
):
    (installed / "preloaded.py").write_text(PRELOADED)
    port = free_port()
    options = ["--preload", "--workers=2", "--max-requests=1", f"--bind=127.0.0.1:{port}"]
    with importlib.import_module("ullage.testing").MockCluster() as mock:
        mock.create_topic("orders")
        command = ["gunicorn", *options, "--no-control-socket", "preloaded:app"]
        server = Server(processes, installed, mock.name_servers, port, *command)
        try:
            server.child.wait_until(lambda: "Booting worker" in server.child.stderr, "a worker")
            answers = [server.ask("GET", "/") for _ in range(3)]
            # A worker flushes its own buffer as it exits.
            wait_until(lambda: mock.message_count("orders") >= 7, "the workers' sends")
        finally:
            status = server.child.stop()
        assert (status, mock.message_count("orders")) == (0, 7)
    assert [status for status, _ in answers] == [200] * 3
    assert len({worker for _, worker in answers}) == 3
