"""The build for Windows, under Wine. test_bindings.py plays the bindings' scenarios there."""

import json
import os
import re
import signal
import subprocess
import threading

import pytest

from harness import windows

pytestmark = pytest.mark.release


def run(command, input=b"", timeout=120):
    done = subprocess.run(command, input=input, capture_output=True, timeout=timeout, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


def scenarios(*arguments, **variables):
    """Returns how many passed."""
    command = windows.command(windows.built()["scenarios"], "--quiet", *arguments, **variables)
    return int(re.search(r"ok\. (\d+) passed", run(command, timeout=900))[1])


def is_committed(cluster, group, topic):
    ends = {queue: end for queue, end in cluster.admin.max_offsets(topic).items() if end}
    return ends and ends.items() <= cluster.admin.group_offsets(group, topic).items()


def test_the_rust_scenarios_hold_on_real_brokers(cluster):
    arguments = "--skip=mock_only::", "--skip=pop::", "--test-threads=8"
    assert scenarios(*arguments, ULLAGE_TEST_CLUSTER=windows.path(cluster.directory)) > 100


def test_the_c_examples_send_obey_and_commit_at_ctrl_c(cluster, processes, topic, group):
    cluster.admin.create_topic(topic, 2)
    producer, consumer = map(
        windows.compile_program, ["examples/producer.c", "examples/consumer.c"]
    )
    lines = b"".join(b"line %d\r\n" % n for n in range(100))
    sent = run(windows.command(producer, cluster.name_servers, topic), lines)
    assert sent.strip() == "100 stored, 0 failed"

    options = "from=first", "client_ip=127.0.0.1"
    ours = processes.start(*windows.command(consumer, cluster.name_servers, group, topic, *options))
    ours.write("queue_max_messages=5\r\n")
    ours.wait_until(lambda: "queue_max_messages is set" in ours.stderr, "its answer")
    ours.wait_until(lambda: len(ours.json_lines()) >= 100, "every message")
    assert ours.stop(signal.SIGINT) == 0
    assert sorted(line["length"] for line in ours.json_lines()) == [6] * 10 + [7] * 90
    assert is_committed(cluster, group, topic)


def test_the_command_sends_reads_and_commits_at_ctrl_c(cluster, processes, topic, group):
    def ullage(*arguments):
        options = "-n", cluster.name_servers, "-X", "client_ip=127.0.0.1"
        return windows.command(windows.built()["ullage.exe"], *options, *arguments)

    run(ullage("topic", "create", "-t", topic))
    run(ullage("produce", "-t", topic), "one\r\n订单\r\n".encode())
    ours = processes.start(*ullage("consume", "-g", group, "-t", topic, "-Xfrom=first", "--json"))
    ours.wait_until(lambda: len(ours.json_lines()) == 2, "both messages")
    assert ours.stop(signal.SIGINT) == 0
    assert sorted(line["body"] for line in ours.json_lines()) == ["one", "订单"]
    assert is_committed(cluster, group, topic)
    assert json.loads(run(ullage("lag", "-g", group, "-t", topic, "--json")))["lag"] == 0


@pytest.fixture
def python_guest(cluster, built, topic):
    queues = cluster.admin.create_topic(topic, 1)
    for n in range(10):
        cluster.admin.send(topic, queues[n % 2], b"%d" % n, {})
    script = built.root / "tests/bindings/windows_guest.py"
    return lambda case: windows.python(script, case, cluster.name_servers, topic)


@pytest.mark.parametrize("case", ["async_for", "arun"])
def test_python_consumes_on_the_default_event_loop(python_guest, cluster, topic, case):
    run(python_guest(case))
    assert is_committed(cluster, topic, topic)


def test_python_reads_on_the_default_event_loop(python_guest):
    run(python_guest("async_reader"))


def test_a_group_whose_name_no_file_can_have_keeps_its_offsets(python_guest):
    run(python_guest("broadcast"))


def test_ctrl_c_ends_pythons_waits(python_guest):
    # Under Wine, Python cannot start with a file as its output.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(python_guest("ctrl_c"), text=True, **pipes) as guest:
        watchdog = threading.Timer(120, guest.kill)
        watchdog.daemon = True
        watchdog.start()
        for _ in range(4):
            assert (line := guest.stdout.readline()) == "press\n", line + guest.stdout.read()
            guest.send_signal(signal.SIGINT)
        assert (guest.communicate()[0], guest.returncode) == ("", 0)


def test_java_deletes_the_copies_of_its_library_that_ended_processes_left(built, tmp_path):
    stale, fresh = (tmp_path / f"ullage-{n}-ullage_jni.dll" for n in (1, 2))
    stale.touch()
    fresh.touch()
    os.utime(stale, (0, 1e9))
    directory = f"-Dullage.tmpdir={windows.path(tmp_path)}"
    command = windows.java(built.static_library, "Guest", directory)
    assert run([*command, "roundTrip"]).strip() == "done"
    assert (stale.exists(), fresh.exists()) == (False, True)
