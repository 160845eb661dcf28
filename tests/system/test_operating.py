"""The operator's commands against `ullage mock`: their output, exit statuses and files."""

import json
import re
import signal
import socket
import struct
import subprocess
import time
from urllib.parse import urlsplit

import pytest

from harness import remoting
from harness.command_line import CommandLine
from harness.processes import HarnessError
from harness.prometheus import Metrics, scrape

HEARTBEAT = 34
EXPORT = ("exporter", "-g", "G", "--listen", "127.0.0.1:0", "--interval", 0.1, "--json")


@pytest.fixture
def ullage(built, processes, mock):
    """The offline group G has read 30 of the 100 messages in the eight queues of T."""
    command = CommandLine(built.command, processes, mock.stdout.strip())
    command.run("topic", "create", "-t", "T")
    command.run("produce", "-t", "T", "--count", 100)
    command.read("G", "T", "--count", 30)
    return command


def start_exporter(ullage, *flags):
    exporter = ullage.start(*EXPORT, *flags)
    return exporter, exporter.wait_until(exporter.json_lines, "its address")[0]["url"]


def test_lag_ends_with_the_total_and_fails_above_a_limit(ullage):
    assert ullage.run("lag", "-g", "G", "--max", 70).stdout.splitlines()[-1] == b"lag 70"
    assert "70 is above 69" in ullage.error("lag", "-g", "G", "--max", 69, status=3)
    assert "waited" in ullage.error("lag", "-g", "G", "--max-age", 0, status=3)


@pytest.mark.parametrize(
    "command",
    [("lag",), ("top",), ("doctor",), ("forecast",), ("plan", "-t", "T", "--to", 2)]
    + [("group", "show"), ("dead-letters", "list"), ("dead-letters", "replay")],
    ids=lambda command: command[0],
)
def test_an_unknown_or_malformed_group_is_named(ullage, command):
    assert "nobody" in ullage.error(*command, "-g", "nobody")
    assert "group name" in ullage.error(*command, "-g", "a b", status=2)


def test_wrong_arguments_are_refused(ullage):
    for arguments, words in [
        (("top", "-g", "G", "--interval", 0), "from 0.1"),
        (("forecast", "-g", "G", "--capacity", "nan"), "above 0"),
        (("reset", "-g", "G", "-t", "T", "--to", "2026-01-31 08:00"), "zone is required"),
        (("plan", "-t", "T", "--to", 2), "--group"),
        (("plan", "-t", "T", "--members", 0, "--to", 2), "1..=1024"),
        (("dead-letters", "list", "-g", "G", "--limit", 0), "from 1 to 1000"),
        (("topic", "resize", "-t", "T", "--queues", 0), "from 1 to"),
        (("exporter", "-g", "a b", "--listen", "127.0.0.1:0"), "group name"),
    ]:
        assert words in ullage.run(*arguments, status=2).stderr.decode()


def test_an_offline_group_is_not_catching_up(ullage):
    watch = ("-g", "G", "--watch", 0.1)
    assert "no_members: " in ullage.run("doctor", *watch, status=3).stdout.decode()
    assert b"not catching up" in ullage.run("forecast", *watch, status=3).stdout
    goals = ("--capacity", 10, "--utilization", 100, "--drain-within", 2)
    forecast = ullage.json("forecast", *watch, *goals, status=3)["forecast"]
    assert (forecast["lag_ahead"], forecast["members_needed"]) == (70, 4)


def test_top_fits_its_terminal_and_keeps_the_worst_queues(ullage):
    ullage.run("produce", "-t", "T", "--count", 500, "--sharding-key", "k")
    top = ("top", "-g", "G", "--interval", 0.1, "--count", 3)
    last = ullage.on_terminal(*top, rows=14, columns=72).split("\x1b[H")[-1]
    lines = re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", last).splitlines()
    assert len(lines) == 13
    assert max(map(len, lines)) == 72
    assert re.fullmatch("lag +570 +███", lines[1])
    assert re.match(r"T/broker-./\d +- +5\d\d ", lines[10])
    assert lines[12].startswith("and 6 more")

    plain = ullage.run(*top).stdout
    assert b"\x1b" not in plain
    assert plain.count(b"T/broker-") == 3 * 8


def test_top_outlasts_its_cluster_and_ends_at_a_signal(ullage, mock):
    top = ullage.start("top", "-g", "G", "--interval", 0.1, "--json")
    assert top.wait_until(top.json_lines, "a view")[0]["lag"] == 70
    mock.stop()
    top.wait_until(lambda: top.stderr.count("warning") > 1, "warnings")
    assert top.stop(signal.SIGINT) == 0


def test_a_members_id_cannot_drive_the_terminal(ullage):
    master = ullage.json_lines("topic", "route", "-t", "T")[0]["master"]
    subscriptions = [{"topic": "T", "subString": "*", "expressionType": "TAG"}]
    consumer = {
        "groupName": "G",
        "messageModel": "CLUSTERING",
        "subscriptionDataSet": subscriptions,
    }
    body = json.dumps({"clientID": "odd\x1b]0;x\x07\x9b", "consumerDataSet": [consumer]}).encode()
    header = json.dumps({"code": HEARTBEAT, "flag": 0, "opaque": 1, "version": 403}).encode()
    with socket.create_connection(("127.0.0.1", int(master.split(":")[1]))) as member:
        member.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
        member.recv(1)
        assert "odd" in remoting.call(master, 38, {"consumerGroup": "G"}).body.decode()
        for command, status in [
            (("top", "--count", 1, "--interval"), 0),
            (("doctor", "--watch"), 3),
        ]:
            for form in [(), ("--json",)]:
                flags = (0.1, "-g", "G", "-X", "request_timeout_ms=3s", *form)
                output = ullage.run(*command, *flags, status=status).stdout.decode()
                assert "odd" in output
                assert not re.search("[\x07\x1b\x9b]", output)


def test_plan_compares_the_strategies(ullage):
    ullage.run("topic", "create", "-t", "T", "--queues", 32)
    plan = ullage.json("plan", "-t", "T", "--members", 8, "--to", 9)
    by_name = {it["strategy"]: it for it in plan["strategies"]}
    assert (
        plan["least_moved"] == 7 <= by_name["sticky"]["moved"] < by_name["averagely"]["moved"] / 1.5
    )
    assert (by_name["sticky"]["fewest_queues"], by_name["sticky"]["most_queues"]) == (7, 8)
    assert by_name["consistent_hash"]["most_queues"] > 9
    assert b"at least 8" in ullage.run("plan", "-t", "T", "--members", 8, "--to", 7).stdout


def test_plan_weighs_a_running_groups_traffic(ullage, wait_until):
    ullage.start("consume", "-g", "G", "-t", "T", "--quiet")
    # On a busy machine only batches keep up with the input, and the shares below depend on that.
    produce = ("produce", "-t", "T", "-X", "send_linger_ms=0")
    producers = [ullage.start(*produce, *key) for key in [(), ("--sharding-key", "k")]]
    arguments = ullage.arguments("plan", "-t", "T", "-g", "G", "--to", 2, "--watch", 1, "--json")

    def busiest():
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as plan:
            while plan.poll() is None:
                for producer in producers:
                    producer.write("x\n" * 8)
                time.sleep(0.02)
            outcomes = json.loads(plan.stdout.read() or "{}").get("strategies", [])
        ratios = {it["strategy"]: it["busiest_over_mean"] for it in outcomes}
        print(ratios)
        return (ratios.get("sticky") or 0) > 1.3 and ratios["traffic"] < ratios["sticky"] - 0.2

    # The hot queue has 9/16 of the messages, and 12/16 with three others.
    assert wait_until(busiest, "a plan that relieves the hot queue's member")


def test_the_exporter_serves_loopback_and_outlasts_its_cluster(ullage, mock, wait_until):
    assert "[default: 127.0.0.1:" in ullage.run("exporter", "--help").stdout.decode()
    exporter, url = start_exporter(ullage)
    place = urlsplit(url)
    with socket.create_connection((place.hostname, place.port)) as unfinished:
        unfinished.sendall(b"GET /met")
        assert Metrics(scrape(url)).values("ullage_group_lag_messages", group="G") == [70]
    assert json.loads(scrape(url, "/json?x"))[0]["lag"] == 70
    with pytest.raises(HarnessError, match="404"):
        scrape(url, "/other")
    assert place.netloc in ullage.error(*EXPORT, "--listen", place.netloc)

    mock.stop()
    wait_until(lambda: 'ullage_group_up{group="G"} 0' in scrape(url), "the group to be down")
    assert Metrics(scrape(url)).values("ullage_group_lag_messages") == []
    assert exporter.stop() == 0
    assert exporter.stderr.count("warning") == 1


def test_the_history_outlasts_the_exporter_and_feeds_the_forecast(ullage, tmp_path, wait_until):
    file = tmp_path / "history.json"
    last_minute = int(time.time() // 60) - 1
    history = {"member_capacity": 100, "last_minute": last_minute, "arrivals": [300] * 600}
    groups = {"G": history, "other": history}
    file.write_text(json.dumps({"format": "ullage-history", "version": 1, "groups": groups}))

    exporter, url = start_exporter(ullage, "--history", file)
    wait_until(lambda: 'members_needed{group="G"} 4' in scrape(url), "advice from the history")
    assert "another exporter" in ullage.error(*EXPORT, "--history", file)
    assert exporter.stop() == 0
    saved = json.loads(file.read_text())["groups"]
    assert saved["other"] == history
    assert (saved["G"]["arrivals"][:600], saved["G"]["arrivals"][-1]) == ([300] * 600, 0)

    view = ullage.json("forecast", "-g", "G", "--watch", 0.1, "--history", file, status=3)
    assert view["forecast"]["members_needed"] == 4


def test_the_kubernetes_example_gets_its_advice(built, ullage, tmp_path, wait_until):
    example = (built.root / "examples" / "kubernetes-autoscaling.yaml").read_text()
    flags = dict(re.findall(r"^ +- (--[\w-]+)=(.+)$", example, re.MULTILINE))
    flags |= {"--name-servers": ullage.name_servers, "--listen": "127.0.0.1:0"}
    flags |= {"--history": tmp_path / "history.json"}
    ullage.read(flags["--group"], "T")
    _, url = start_exporter(ullage, *(f"{flag}={value}" for flag, value in flags.items()))
    series = re.search(r"query: max\((.+)\)", example)[1]
    wait_until(lambda: f"{series} 1\n" in scrape(url), "the series that it scales on")


def test_a_file_that_is_no_history_is_left_alone(ullage, tmp_path):
    file = tmp_path / "history.json"
    damaged = '{"G":{"last_minute":1,"arrivals":[-1]}}'
    for text, words in [
        ("notes", "line 1"),
        ('{"format":"ullage-history","version":2}', "reads ullage-history 1"),
        (f'{{"format":"ullage-history","version":1,"groups":{damaged}}}', "damaged"),
    ]:
        file.write_text(text)
        assert words in ullage.error(*EXPORT, "--history", file)
        assert file.read_text() == text
    assert "plain file" in ullage.error(*EXPORT, "--history", tmp_path)
    assert "No such file" in ullage.error(*EXPORT, "--history", tmp_path / "missing" / "file")
