"""The programs in examples, against `ullage mock`."""

import json
import signal
import subprocess

import pytest

from harness.command_line import CommandLine
from harness.native import compile_program, output_of


@pytest.fixture
def ullage(built, processes):
    """The command, on a mock with the topic `orders`."""
    mock = processes.start(built.command, "mock")
    mock.wait_until(lambda: mock.stdout.endswith("\n"), "its address")
    command = CommandLine(built.command, processes, mock.stdout.strip())
    command.run("topic", "create", "-t", "orders")
    return command


def test_the_producer_stores_each_line_or_says_which_failed(ullage, tmp_path):
    program = compile_program("examples/producer.c", tmp_path)

    def produce(topic, lines):
        command = [program, ullage.name_servers, topic]
        return subprocess.run(command, input=lines, capture_output=True, timeout=60, check=False)

    done = produce("orders", b"one\r\n\n\r\ntwo\nthree")
    assert (done.returncode, done.stdout) == (0, b"3 stored, 0 failed\n")
    assert sorted(m["body"] for m in ullage.read("billing", "orders")) == ["one", "three", "two"]
    failed = produce("missing", b"\none\n")
    assert (failed.returncode, failed.stdout) == (1, b"0 stored, 1 failed\n")
    assert failed.stderr.startswith(b"line 2 is not stored") and b"missing" in failed.stderr


def test_the_epoll_consumer_reads_everything_and_commits_at_a_signal(ullage, processes, tmp_path):
    program = compile_program("examples/epoll_consumer.c", tmp_path)
    ours = processes.start(program, ullage.name_servers, "billing", "orders")
    ullage.run("produce", "-t", "orders", "--count", 500, "--size", 70)
    ours.wait_until(lambda: ours.stdout.count("70 bytes") >= 500, "every message")
    assert ours.stop(signal.SIGINT) == 0
    assert len(ours.stdout.splitlines()) == 500
    assert ullage.read("billing", "orders") == []


def test_the_callback_consumer_obeys_its_input(ullage, processes, tmp_path):
    program = compile_program("examples/consumer.c", tmp_path)
    ours = processes.start(program, ullage.name_servers, "billing", "orders", "from=first")
    ours.write("queue_max_messages=0\nmemory_budget_bytes=1MiB\r\nstats\n")
    ours.wait_until(lambda: ours.stderr.count("}\n"), "its statistics")
    [stats] = [json.loads(line) for line in ours.stderr.splitlines() if line.startswith("{")]
    assert stats["memory_budget_bytes"] == 1 << 20
    assert "error: " in ours.stderr and "queue_max_messages" in ours.stderr
    assert ours.stop() == 0


def test_the_cpp_example_receives_its_order_and_commits_it(ullage, tmp_path):
    program = compile_program("examples/orders.cpp", tmp_path)
    assert [output_of(program, ullage.name_servers) for _ in range(2)] == ["hello\n"] * 2
