"""Plays the scenarios of tests/bindings/README.md in every language, on a real cluster."""

import atexit
import os
import shutil
import subprocess
import sys
import uuid
from functools import partial
from types import SimpleNamespace

import pytest

from harness import java_package, pythons, windows
from harness.admin import Queue
from harness.native import compile_program


def python_runner(built, version=None):
    return [
        "env",
        f"PYTHONPATH={built.root / 'bindings/python'}",
        f"ULLAGE_LIBRARY={built.shared_library}",
        pythons.python(version) if version else sys.executable,
        built.root / "tests/bindings/runner.py",
    ]


def java_runner(built):
    return java_package.program(built.static_library, "Runner")


def cpp_runner(built):
    # The runs of two versions build it side by side.
    directory = built.directory / f"runner-{os.getpid()}"
    directory.mkdir(exist_ok=True)
    atexit.register(shutil.rmtree, directory)
    return [compile_program("tests/bindings/runner.cpp", directory)]


RUNNERS = {
    "cpp": cpp_runner,
    "java": java_runner,
    "python": python_runner,
}
RELEASE_RUNNERS = {
    f"python-{version.replace('.', '_')}": partial(python_runner, version=version)
    for version in pythons.VERSIONS
} | {
    "windows-java": lambda built: windows.java(built.static_library, "Runner"),
    "windows-python": lambda built: windows.python(built.root / "tests/bindings/runner.py"),
}

SAMPLE_QUEUE = Queue("broker-b", 1)
SAMPLE_BODY = b"\x00\x01\x02\xff\x00"
SAMPLE_PROPERTIES = {"TAGS": "paid", "KEYS": "order-1 order-2", "city": "Z\u00fcrich \U0001d11e"}


def no_topic(admin, topic):
    pass


def empty(admin, topic):
    admin.create_topic(topic, 2)


def sample(admin, topic):
    admin.create_topic(topic, 2)
    admin.send(topic, SAMPLE_QUEUE, SAMPLE_BODY, {**SAMPLE_PROPERTIES, "UNIQ_KEY": "SAMPLE"})


def filled(admin, topic):
    queues = admin.create_topic(topic, 2)
    for n in range(20):
        admin.send(topic, queues[n % 4], b"message-%d" % n, {"TAGS": "odd" if n % 2 else "even"})


def bodies(admin, topic, count, wait_until):
    """Brokers index a record, and announce a new topic, a moment after they store it."""
    wait_until(lambda: len(admin.records(topic)) >= count, f"{count} records in {topic}")
    return {q: [record.body for record in admin.pull(topic, q)] for q in admin.queues(topic)}


def sample_and_batch_stored(admin, name, wait_until):
    stored = bodies(admin, name, 4, wait_until)
    first = next(admin.pull(name, SAMPLE_QUEUE))
    assert first.body == SAMPLE_BODY
    assert SAMPLE_PROPERTIES.items() <= first.properties.items()
    del stored[SAMPLE_QUEUE][0]
    assert [queue for queue in stored.values() if queue] == [[b"batch-0", b"batch-1", b"batch-2"]]


def keys_stored_in_order(admin, name, wait_until):
    stored = bodies(admin, name, 200, wait_until)
    numbers = [[int(body.removeprefix(b"async-")) for body in queue] for queue in stored.values()]
    for key in range(5):
        shares = [[n for n in queue if n % 5 == key] for queue in numbers]
        assert [share for share in shares if share] == [list(range(key, 200, 5))]


def all_committed(admin, name, wait_until):
    ends = {queue: end for queue, end in admin.max_offsets(name).items() if end}
    assert ends
    assert ends.items() <= admin.group_offsets(name, name).items()


def alone_in(prefix, body):
    def check(admin, name, wait_until):
        stored = bodies(admin, prefix + name, 1, wait_until)
        assert [queue for queue in stored.values() if queue] == [[body]]
        all_committed(admin, name, wait_until)

    return check


def has_queues(count):
    def check(admin, name, wait_until):
        assert len(admin.queues(name)) == count

    return check


# How each scenario's topic is prepared, and what is checked afterwards.
SCENARIOS = {
    "send": (empty, sample_and_batch_stored),
    "send_async": (empty, keys_stored_in_order),
    "fields": (sample, all_committed),
    "poll": (filled, all_committed),
    "ordered_handler": (filled, all_committed),
    "retry": (filled, alone_in("%RETRY%", b"message-7")),
    "dead_letter": (filled, alone_in("%DLQ%", b"message-3")),
    "filter": (filled, None),
    "control": (filled, all_committed),
    "events": (filled, None),
    "errors": (no_topic, has_queues(0)),
    "admin": (no_topic, has_queues(6)),
}


@pytest.fixture(
    scope="module",
    params=[*RUNNERS, *(pytest.param(name, marks=pytest.mark.release) for name in RELEASE_RUNNERS)],
)
def played(request, cluster, built):
    command = (RUNNERS | RELEASE_RUNNERS)[request.param](built)
    prefix = f"{request.param}-{uuid.uuid4().hex[:8]}"
    for scenario, (prepare, _) in SCENARIOS.items():
        prepare(cluster.admin, f"{prefix}-{scenario}")
    # If a topic is created at the moment when a 4.9 broker makes a group's retry or dead-letter
    # topic, the name server may never learn of the latter. So `admin` plays alone.
    runs = [
        subprocess.run(
            [*map(os.fspath, command), cluster.name_servers, prefix, *names],
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        for names in (["admin"], [name for name in SCENARIOS if name != "admin"])
    ]
    verdicts = [line for run in runs for line in run.stdout.splitlines()]
    output = "".join(run.stdout + run.stderr for run in runs)
    return SimpleNamespace(prefix=prefix, runs=runs, verdicts=verdicts, output=output)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_holds(played, scenario, cluster, wait_until):
    assert f"ok {scenario}" in played.verdicts, played.output
    name = f"{played.prefix}-{scenario}"
    if check := SCENARIOS[scenario][1]:
        check(cluster.admin, name, wait_until)
    assert cluster.admin.members(name) == []


def test_the_runner_prints_only_verdicts_and_exits_cleanly(played):
    assert sorted(played.verdicts) == sorted(f"ok {name}" for name in SCENARIOS), played.output
    assert [run.returncode for run in played.runs] == [0, 0], played.output
