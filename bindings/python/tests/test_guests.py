"""Runs the programs of guests.py and the examples, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, TOPIC, committed, fill, wait_until

PACKAGE = Path(__file__).resolve().parents[1]
EXAMPLES = PACKAGE.parents[1] / "examples"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(PACKAGE)}


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-X", "faulthandler", "-W", "ignore:This process", *arguments],
        env={**ENVIRONMENT, **environment},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
        check=False,
    )


def visit(name, address, **environment):
    fill(address, 10)
    return python(PACKAGE / "tests/guests.py", name, address, **environment)


@pytest.mark.parametrize(
    ("name", "stored", "finished"),
    [
        ("pre_fork", 12, 12),
        ("inherit_a_producer", 15, 0),
        ("process_pool", 12, 12),
        ("children_end_without_close", 611, 0),
        ("child_ends_before_its_thread", 12, 0),
        ("exit_without_close", 11, 7),
        ("close_during_teardown", 11, 0),
        ("collect_polled_consumer", 10, 10),
        ("forget_running_consumer", 15, 15),
        ("close_from_handler", 10, 4),
        ("close_during_blocked_poll", 10, 10),
        ("outlive_the_consumer", 10, 10),
        ("open_and_close_often", 15, 5),
        ("two_clusters", 10, 10),
        ("interrupt_the_consumer", 10, 10),
        ("interrupt_the_producer", 10, 0),
        ("stop_on_sigterm", 10, 7),
    ],
)
def test_the_guest_leaves_quietly(cluster, address, name, stored, finished):
    run = visit(name, address)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
    assert (cluster.message_count(TOPIC), committed(cluster)) == (stored, finished)


def test_ctrl_c_anywhere_in_a_loop_is_felt_and_loses_nothing(address):
    run = visit("interrupt_a_busy_loop", address)
    assert (run.returncode, run.stderr) == (0, "")


def test_a_stuck_handler_neither_blocks_the_exit_nor_loses_its_message(cluster, address):
    run = visit("exit_with_a_stuck_handler", address)
    assert (run.returncode, committed(cluster)) == (0, 0), run.stderr
    assert "1 messages unsettled" in run.stderr


@pytest.mark.parametrize("home", ["missing", "read-only"])
def test_a_member_leaves_the_home_directory_alone(cluster, address, tmp_path, home):
    (tmp_path / "read-only").mkdir(0o555)
    run = visit("without_a_home", address, HOME=str(tmp_path / home))
    assert (run.returncode, run.stderr, committed(cluster)) == (0, "", 10)
    assert list(tmp_path.rglob("*")) == [tmp_path / "read-only"]


def test_a_broadcast_member_names_the_file_that_it_cannot_write(address, tmp_path):
    # Nothing can be made under a file, even by root.
    (tmp_path / "file").touch()
    run = visit("broadcast_without_a_home", address, HOME=str(tmp_path / "file/home"))
    assert (run.returncode, run.stderr) == (0, "")


def test_a_missing_library_is_an_import_error(tmp_path):
    run = python("-c", "import ullage", ULLAGE_LIBRARY=str(tmp_path / "missing.so"))
    assert "ImportError: cannot load ullage's native library" in run.stderr
    assert "missing.so" in run.stderr


@pytest.mark.parametrize(
    "name", ["handler_consumer.py", "asyncio_consumer.py", "thread_pool_worker.py"]
)
def test_an_example_consumes_what_the_other_sends_and_stops_on_sigterm(cluster, address, name):
    sent = python(EXAMPLES / "producer.py", address)
    assert sent.returncode == 0, sent.stderr
    command = [sys.executable, EXAMPLES / name, address]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as child:
        try:
            wait_until(lambda: committed(cluster) == cluster.message_count(TOPIC))
        finally:
            child.terminate()
        output, _ = child.communicate(timeout=PATIENCE)
    assert (child.returncode, output.count("order")) == (0, 11)
