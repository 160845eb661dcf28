"""The `ullage` command, against `ullage mock`."""

import base64
import json
import os
import pty
import re
import resource
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from harness import remoting
from harness.admin import Request
from harness.command_line import IMPATIENT, CommandLine

CONSUME = ("consume", "-g", "G", "-t", "T", "-X", "from=first")


@pytest.fixture
def ullage(built, processes, mock):
    """The command, on a mock with the topic T."""
    command = CommandLine(built.command, processes, mock.stdout.strip())
    command.run("topic", "create", "-t", "T")
    return command


@pytest.fixture
def silent_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def numbers(messages):
    """Of generated messages."""
    return sorted(int(message["body"].split()[0]) for message in messages)


def bodies(messages):
    return [
        message["body"].encode() if "body" in message else base64.b64decode(message["body_base64"])
        for message in messages
    ]


def route(ullage, topic="T"):
    return [
        json.loads(line)
        for line in ullage.run("topic", "route", "-t", topic, "--json").stdout.splitlines()
    ]


def test_the_demo_hands_queues_over_with_no_loss_or_repeat(built):
    output = subprocess.check_output([built.command, "demo"], text=True, timeout=60)
    assert output.splitlines()[-1] == "10000 sent, 10000 handled, 0 lost, 0 repeats"
    assert re.search(r"A:8 .*A:4 B:4 .*A:8 ", output, re.DOTALL)
    held = [int(row) for row in re.findall(r"\] +\d+ +(\d+)", output)]
    assert 0 < max(held) <= 8 * 50


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_mock_keeps_its_port_until_a_signal(built, mock, ullage, number):
    port = ullage.name_servers.split(":")[1]
    assert ullage.name_servers in ullage.error("mock", "--port", port)
    assert mock.stop(number) == 0


def test_a_topic_is_created_resized_and_deleted(ullage):
    assert [(it["name"], it["read_queues"]) for it in route(ullage)] == [
        ("broker-a", 4),
        ("broker-b", 4),
    ]
    ullage.run("topic", "create", "-t", "T", "--queues", 7)
    table = ullage.run("topic", "route", "-t", "T").stdout.decode().splitlines()
    assert [row.split()[-2:] for row in table] == [["READ", "WRITE"], ["7", "7"], ["7", "7"]]
    ullage.run("topic", "delete", "-t", "T")
    for command in [("topic", "route"), ("produce",), ("consume", "-g", "G")]:
        error = ullage.error(*command, "-t", "T")
        assert "T does not exist" in error
        assert ullage.name_servers in error
    ullage.run("produce", "-t", "T", "-X", "auto_create_topics=true", input=b"made\n")


def test_flags_beat_settings_which_beat_the_file_wherever_they_stand(ullage, tmp_path):
    file = tmp_path / "client.properties"
    file.write_bytes(
        "\ufeff# 订单\r Group = file \r\nfrom=first\r\nnamesrvAddr=127.0.0.1:1".encode()
    )
    ullage.run("produce", "-t", "T", "--count", 3)

    def count(before, after):
        arguments = (*before, "consume", "-t", "T", "--quiet", "--idle-exit", 0, *after)
        return int(ullage.run(*arguments).stdout)

    assert count(["-X", "group=setting"], ["--config", file, "-X", "name_servers=127.0.0.1:1"]) == 3
    assert count([], ["-g", "flag", "-X", "group=setting", "--config", file]) == 3
    assert count(["--config", file], []) == 3
    assert [ullage.read(group, "T") for group in ("setting", "flag", "file")] == [[], [], []]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((*CONSUME, "-X", "concurency=2"), "did you mean concurrency"),
        ((*CONSUME, "-X", "secret_key:hunter2"), "name=value"),
        ((*CONSUME, "-X", "allocation=custom"), "needs a function"),
        ((*CONSUME, "--config", "missing.properties"), "missing.properties: No such file"),
        ((*CONSUME, "--config", "/dev/zero"), "at most"),
        ((*CONSUME, "--filter", "||"), "filter"),
        ((*CONSUME, "--idle-exit", "nan"), "number of seconds"),
        ((*CONSUME, "-t", "a.b"), "contains '.'"),
        (("consume", "-t", "T"), "-g GROUP"),
        (("consume", "-t", "T", "-g", "a b"), "group name"),
        (("produce", "-t", "T", "--count", 1, "--size", 1 << 50), "message_max_bytes"),
        (("topic", "create", "-t", "T", "--queues", 0), "from 1 to"),
    ],
)
def test_a_wrong_argument_is_named(ullage, arguments, words):
    errors = ullage.run(*arguments, status=2).stderr.decode()
    assert words in errors
    assert "hunter2" not in errors


@pytest.mark.parametrize(
    "command", [("topic", "create", "-t", "T"), ("produce", "-t", "T"), CONSUME]
)
def test_a_silent_name_server_is_named(built, processes, silent_address, command):
    ullage = CommandLine(built.command, processes, silent_address)
    assert silent_address in ullage.error(*command, *IMPATIENT, "-X", "request_timeout_ms=200")


def test_a_filter_that_the_broker_refuses_ends_the_start(ullage):
    error = ullage.error(*CONSUME, "--sql", "a >", "--idle-exit", 0, status=2)
    assert any(broker["master"] in error for broker in route(ullage))


def test_lines_are_read_as_people_save_them(ullage):
    text = b"\xef\xbb\xbfone\r\n\r\n\n two \n\xff\x00\xfe\n" + "订单".encode()
    flags = ("--tags", "paid", "--keys", "a b", "--sharding-key", "k", "--property", "p=1=2")
    result = ullage.run("produce", "-t", "T", *flags, input=text)
    assert result.stdout.startswith(b"stored 4 messages")
    assert b"2 empty lines" in result.stderr
    messages = ullage.read("G", "T")
    assert bodies(messages) == [b"one", b" two ", b"\xff\x00\xfe", "订单".encode()]
    first = messages[0]
    fields = "topic broker queue offset id tags keys attempt born_ms stored_ms properties body"
    assert " ".join(first) == fields
    wanted = {"topic": "T", "offset": 0, "tags": "paid", "keys": "a b", "attempt": 1}
    assert wanted.items() <= first.items()
    assert first["properties"]["p"] == "1=2"
    assert "UTF-16" in ullage.error("produce", "-t", "T", input="one\n".encode("utf-16"))


def test_a_long_line_is_named_and_those_before_it_are_stored(ullage):
    text = b"\xef\xbb\xbf" + b"a" * 1024 + b"\r\n\nb\n" + b"c" * 1025 + b"\nd\n"
    result = ullage.run("produce", "-t", "T", "-X", "message_max_bytes=1 kib", input=text, status=1)
    assert result.stdout.startswith(b"stored 2 messages")
    assert b"line 4 and those after it were not sent" in result.stderr
    assert sorted(bodies(ullage.read("G", "T"))) == [b"a" * 1024, b"b"]


def test_an_endless_line_is_refused(ullage):
    with open("/dev/zero") as endless:
        command = ullage.arguments("produce", "-t", "T")
        result = subprocess.run(
            command, stdin=endless, capture_output=True, timeout=20, check=False
        )
    assert result.returncode == 1
    assert b"line 1 " in result.stderr


def test_produce_reports_a_failure_while_its_input_is_still_open(ullage, mock):
    producer = ullage.start("produce", "-t", "T", "-X", "send_async_timeout_ms=5s")
    producer.write("one\ntwo\n")
    producer.wait_until(lambda: len(ullage.read("G", "T", "--count", 2, "--idle-exit", 30)), "both")
    mock.stop()
    producer.write("three\n")
    assert producer.wait(20) == 1
    assert producer.stdout.startswith("stored 2 messages")
    assert "stored: 1 line (3)" in producer.stderr


def test_an_interrupted_produce_counts_exactly_what_was_stored(ullage):
    producer = ullage.start("produce", "-t", "T", "--count", 10**9, "-X", "send_buffer_bytes=64KiB")
    ullage.run(*CONSUME, "--count", 50)
    assert producer.stop(signal.SIGINT) == 130
    stored = int(producer.stdout.split()[1])
    assert numbers(ullage.read("other", "T")) == list(range(1, stored + 1))
    assert f"from message {stored + 1} on" in producer.stderr


def test_produce_shows_progress_on_a_terminal_only(ullage):
    produce = ("produce", "-t", "T", "--count", 3000, "--size", 7)
    assert ullage.run(*produce).stderr == b""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(ullage.arguments(*produce), stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                shown += chunk
    assert b"/3,000 stored" in shown
    assert {len(body) for body in bodies(ullage.read("G", "T"))} == {7}


def test_a_message_cannot_drive_the_terminal(ullage):
    text = "a\x1b[2J\nb\r\x7f\x9b\u202e\u2028\t\\"
    fields = {"a": "G", "b": "T", "c": "TBW102", "d": 4, "e": 0, "f": 0, "g": 0, "h": 0}
    for body in (text.encode(), b"\x9b\xff"):
        sent = {**fields, "i": "TAGS\x01\x1b\x9b\x02"}
        remoting.call(route(ullage)[0]["master"], Request.SEND, sent, body).checked()
    assert ullage.run(*CONSUME, "--count", 2).stdout.decode().splitlines() == [
        r"a\u{1b}[2J\nb\r\u{7f}\u{9b}\u{202e}\u{2028}" + "\t\\",
        r"\x9b\xff",
    ]
    output = ullage.run(*CONSUME, "-g", "other", "--count", 2, "--json").stdout
    assert re.fullmatch(rb"([ -~]+\n){2}", output)
    assert bodies(map(json.loads, output.splitlines())) == [text.encode(), b"\x9b\xff"]


def test_several_topics_are_read_through_a_filter(ullage):
    ullage.run("topic", "create", "-t", "U")
    for topic, tag, amount in [("T", "a", 1), ("T", "b", 2), ("U", "c", 3)]:
        flags = ("--tags", tag, "--property", f"amount={amount}")
        ullage.run("produce", "-t", topic, *flags, input=tag.encode())
    assert sorted(bodies(ullage.read("G", "T", "-t", "U", "--filter", "a || c"))) == [b"a", b"c"]
    assert sorted(bodies(ullage.read("H", "T,U", "--sql", "amount > 1"))) == [b"b", b"c"]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-X batch_size=32",
        "--work-ms 2 -X concurrency=auto",
        "--work-ms 2 -X ordering=queue -X batch_size=5",
        "--work-ms 2 -X ordering=key",
    ],
)
def test_count_leaves_the_rest_with_no_repeat_or_retry(ullage, options):
    # Runs of one key, so that later keys pass waiting messages.
    for key in range(12):
        text = "".join(f"{key * 25 + at}\n" for at in range(25))
        ullage.run("produce", "-t", "T", "--keys", key, input=text.encode())
    runs = [ullage.read("G", "T", "--count", count, *options.split()) for count in (0, 1, 37, 101)]
    runs.append(ullage.read("G", "T"))
    assert [len(run) for run in runs] == [0, 1, 37, 101, 161]
    messages = [message for run in runs for message in run]
    assert numbers(messages) == list(range(300))
    assert {message["attempt"] for message in messages} == {1}


def test_count_is_reached_over_the_gaps_of_a_filter(ullage):
    for tag in "ababab":
        ullage.run("produce", "-t", "T", "--count", 3, "--tags", tag, "--sharding-key", "k")
    assert len(ullage.read("G", "T", "--filter", "a", "--count", 5, "-X", "ordering=key")) == 5


@pytest.mark.parametrize("options", ["--work-ms 300 -X concurrency=2", "-X rate_limit_messages=4"])
def test_a_slow_handler_or_a_limit_is_not_idleness(ullage, options):
    ullage.run("produce", "-t", "T", "--count", 4)
    assert numbers(ullage.read("G", "T", *options.split())) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "at_work"),
    [("-X concurrency=3", 3), ("-X concurrency=3 -X batch_size=2", 6), ("-X ordering=queue", 1)],
)
def test_a_signal_finishes_just_the_work_that_the_options_allow(ullage, options, at_work):
    ullage.run("produce", "-t", "T", "--count", 30, "--sharding-key", "k")
    consumer = ullage.start(
        *CONSUME, "--json", "--work-ms", 3000, "-X", "drain_timeout_ms=60s", *options.split()
    )
    consumer.wait_until(consumer.json_lines, "the first round")
    assert consumer.stop() == 0
    printed = consumer.json_lines()
    assert len(printed) in (at_work, 2 * at_work)
    assert numbers(printed + ullage.read("G", "T")) == list(range(1, 31))


def test_a_second_signal_ends_the_drain(ullage):
    ullage.run("produce", "-t", "T", "--count", 2, "--sharding-key", "k")
    slow = ("--work-ms", 600_000, "-X", "drain_timeout_ms=10min", "-X", "queue_max_span=1")
    consumer = ullage.start(*CONSUME, "-v", *slow)
    consumer.wait_until(lambda: "held back" in consumer.stderr, "a message at work")
    consumer.process.send_signal(signal.SIGINT)
    assert consumer.stop(signal.SIGTERM, timeout=20) in (130, 143)
    assert numbers(ullage.read("G", "T", "-X", "drain_timeout_ms=100")) == [1, 2]


def test_a_full_disk_loses_nothing(ullage, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    ullage.run("produce", "-t", "T", "--count", 200, "--size", 100)
    with (tmp_path / "lines").open("wb") as file:
        command = ullage.arguments(*CONSUME)
        result = subprocess.run(
            command,
            stdout=file,
            stderr=subprocess.PIPE,
            preexec_fn=limit_files,
            timeout=20,
            check=False,
        )
    assert result.returncode == 1
    assert b"File too large" in result.stderr
    whole = [{"body": line} for line in (tmp_path / "lines").read_text().split("\n")[:-1]]
    assert len(whole) == 49
    assert numbers(whole + ullage.read("G", "T")) == list(range(1, 201))


@pytest.mark.parametrize("count", [0, 50])
def test_a_closed_pipe_ends_it_and_loses_nothing(ullage, count):
    ullage.run("produce", "-t", "T", "--count", count)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert subprocess.call(ullage.arguments(*CONSUME), stdout=pipe, timeout=20) == 1
    assert len(ullage.read("G", "T")) == count


def test_a_signal_ends_it_while_its_output_is_blocked(ullage):
    ullage.run("produce", "-t", "T", "--count", 8, "--size", 100_000)
    command = ullage.arguments(*CONSUME, "-X", "drain_timeout_ms=100")
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as consumer:
        consumer.stdout.read(1)
        consumer.terminate()
        assert consumer.wait(20) == 0
    assert len(ullage.read("G", "T")) == 8


def test_a_running_consumer_rides_out_an_outage(ullage, mock):
    ullage.run("produce", "-t", "T", "--count", 4)
    # Working off the first messages takes it past its start.
    slow = ("--work-ms", 400, "-X", "concurrency=1", "-X", "heartbeat_interval_ms=100")
    consumer = ullage.start(*CONSUME, "--json", "-X", "request_timeout_ms=5s", *slow)
    consumer.wait_until(lambda: len(consumer.json_lines()) == 4, "the first messages")
    mock.process.send_signal(signal.SIGSTOP)
    consumer.wait_until(lambda: "warning" in consumer.stderr, "a warning")
    mock.process.send_signal(signal.SIGCONT)
    ullage.run("produce", "-t", "T", input=b"after\n")
    consumer.wait_until(lambda: b"after" in bodies(consumer.json_lines()), "the next message")
    assert consumer.stop(signal.SIGINT) == 0


def test_on_a_terminal_a_command_that_destroys_says_what_and_asks(ullage):
    ullage.run("produce", "-t", "T", "--count", 7)
    ullage.run("reset", "-g", "G", "-t", "T", "--to", "first")
    skip = "skip", "-g", "G", "-t", "T", "--queue", "broker-a:0", "--offset", 0
    for command, loss in [
        (("reset", "-g", "G", "-t", "T", "--to", "last"), "would skip 7 messages"),
        (("group", "delete", "-g", "G"), "its offsets on T"),
        (("topic", "resize", "-t", "T", "--queues", 1, "--force"), "unread messages"),
        (("topic", "delete", "-t", "T"), "all its messages"),
        (skip, "dead letters of G"),
    ]:
        status, shown = ullage.answering("", *command)
        assert status == 1 and loss in shown and "nothing was changed" in shown
    assert ullage.json("lag", "-g", "G")["lag"] == 7
    assert ullage.answering(" Yes", "group", "delete", "-g", "G")[0] == 0
    assert ullage.answering("no", "topic", "delete", "-t", "T", "--yes")[0] == 0
    assert ullage.json_lines("group", "list") == ullage.json_lines("topic", "list") == []


def test_consume_shows_when_a_message_was_born_and_stored(ullage):
    before_ms = time.time_ns() // 10**6
    ullage.run("produce", "-t", "T", "--keys", "k", input=b"x\x1b\n")
    (message,) = ullage.read("G2", "T")
    for name in "born_ms", "stored_ms":
        assert abs(message[name] - before_ms) < 60_000
    line = ullage.run(*CONSUME, "--long", "--count", 1).stdout.decode()
    assert re.fullmatch(
        r"broker-.:\d offset=0 born=\S+Z stored=\S+Z id=\w+ keys=k  x\\u\{1b}\n", line
    )


def test_bash_completes_commands_and_flags(built):
    script = """source <("$0" completions bash)
        COMP_WORDS=(ullage reset --dry) COMP_CWORD=2; _ullage ullage --dry reset; echo $COMPREPLY"""
    assert subprocess.check_output(["bash", "-c", script, built.command]) == b"--dry-run\n"


def test_peek_reads_any_stretch_and_follows(ullage):
    def peek(*flags):
        return numbers(ullage.json_lines("peek", "-t", "T", *flags))

    ullage.run("produce", "-t", "T", "--count", 10, "--sharding-key", "k", "--tags", "paid")
    everything = ullage.json_lines("peek", "-t", "T")
    queue, sent = f"{everything[0]['broker']}:{everything[0]['queue']}", numbers(everything)
    assert len(sent) == 10
    assert peek("--queue", queue, "--from", 4, "--count", 2) == sent[4:6]
    assert (peek("--last", 3), peek("--last", 99)) == (sent[-3:], sent)
    assert peek("--from", everything[0]["stored_ms"], "--filter", "paid") == sent
    assert peek("--from", "last") == peek("--from", 99) == peek("--filter", "void") == []
    assert "no queue" in ullage.error("peek", "-t", "T", "--queue", "broker-a:9", status=2)
    assert "malformed" in ullage.error("peek", "-t", "T", "--sql", "a >", status=2)

    follower = ullage.start("peek", "-t", "T", "--last", 1, "--follow")
    follower.wait_until(lambda: "offset=9 " in follower.stdout, "the last message")
    ullage.run("produce", "-t", "T", input=b"news\n")
    follower.wait_until(lambda: follower.stdout.endswith("  news\n"), "the new message")
    assert follower.stop() == 0
    assert ullage.json_lines("group", "list") == []
