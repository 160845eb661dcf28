"""The consumer's, the producer's and the exporter's metrics, on real clusters."""

import re
import subprocess
import sys

from harness.backlog import fill
from harness.command_line import CommandLine
from harness.groups import PATIENT
from harness.member import start_member
from harness.prometheus import Metrics, scrape
from harness.sender import start_sender


def test_a_consumers_metrics_tell_what_happened(
    built, processes, cluster, topic, group, wait_until
):
    first, second = cluster.admin.create_topic(topic, 1)
    fill(cluster.admin, topic, first, b"12345", [{}] * 98 + [{"failures": "1"}, {"reject": "1"}])
    fill(cluster.admin, topic, second, b"12345", [{"hold": "1"}] + [{}] * 199)
    limits = {"queue_max_span": 50, "rate_limit_messages": 10**6, "rate_limit_bytes": 10**9}
    member = start_member(
        processes, cluster, topic, group, holding=True, work_ms=5, **limits, **PATIENT
    )

    def is_at_rest():
        retried = any(message["reconsume_times"] for message in member.events("message"))
        stats = member.stats()
        is_held_back = any("queue_max_span" in queue["throttled_ms"] for queue in stats["queues"])
        return retried and is_held_back and stats["in_flight_messages"] == 1

    wait_until(is_at_rest, "the retry, and the held queue's limit")
    handled = len(member.events("message"))
    metrics = Metrics(member.command("metrics")["metrics"])
    assert metrics.without_series("ullage_consumer_") == set()

    def total(name, **labels):
        return sum(metrics.values(f"ullage_consumer_{name}", **labels))

    assert total("delivered_messages_total", group=group) == handled + 1
    assert total("acknowledged_messages_total") == handled - 2
    assert total("topic_succeeded_bytes_total") == 5 * (handled - 2)
    assert total("retried_messages_total") == total("dead_lettered_messages_total") == 1
    assert 0.95 < total("topic_success_ratio", topic=topic) < 1
    assert total("consume_latency_seconds_count") == handled
    assert total("consume_latency_seconds_bucket", le="0.0025") == 0
    assert total("pull_latency_seconds_count", topic=topic) >= 4
    assert total("rebalances_total") == total("rebalance_duration_seconds_count") > 0
    assert total("topic_uneven_queue_ratio", topic=topic) == total("unfenced_takes_total") == 0
    held = {"topic": topic, "broker": "broker-b", "queue": 0}
    assert total("queue_lag_messages", **held) == total("queue_lag_messages") == 200
    assert 0 < total("queue_lag_seconds", **held) < 600
    assert total("queue_throttled_seconds_total", limit="queue_max_span", **held) > 0
    assert 0 < 5 * total("queue_held_messages", **held) <= total("queue_held_bytes", **held)

    stats = member.stats()
    members = {*stats, *stats["totals"], *stats["topics"][0], *stats["queues"][0]}
    pages = "".join((built.root / "docs" / name).read_text() for name in ("stats.md", "metrics.md"))
    assert members - set(re.findall(r"[`.](\w+)`", pages)) == set()


def test_a_held_long_poll_is_not_latency(processes, cluster, topic, group):
    (queue,) = cluster.admin.create_topic(topic, 1, brokers=["broker-a"])
    member = start_member(processes, cluster, topic, group, **PATIENT)

    def pulls_after(messages):
        cluster.admin.send(topic, queue, b"x")
        member.wait_until(lambda: len(member.events("message")) == messages, "the message")
        (row,) = [row for row in member.stats()["topics"] if row["topic"] == topic]
        return row["pull_latency"]["count"]

    pulls_after(1)
    assert pulls_after(2) == pulls_after(3) == pulls_after(4)


def test_a_producers_metrics_count_each_brokers_sends(processes, cluster, topic, wait_until):
    cluster.admin.create_topic(topic, 1)
    sender = start_sender(processes, cluster, topic, count=40, send_timeout_ms="60s")
    sender.finish()
    metrics = Metrics(sender.events("stopped")[0]["metrics"])
    assert metrics.without_series("ullage_producer_") <= {"errors_total"}
    assert metrics.values("ullage_producer_stored_messages_total") == [40]
    wait_until(lambda: sum(cluster.admin.max_offsets(topic).values()) == 40, "the index")
    for queue, stored in cluster.admin.max_offsets(topic).items():
        for name in "broker_stored_messages_total", "send_latency_seconds_count":
            assert sum(metrics.values(f"ullage_producer_{name}", broker=queue.broker)) == stored


def test_the_exporter_measures_a_group_that_is_behind(
    built, processes, cluster, topic, group, unique, wait_until
):
    for queue in cluster.admin.create_topic(topic, 2):
        fill(cluster.admin, topic, queue, b"x", [{}] * 5000)
    member = start_member(processes, cluster, topic, group, quiet=True, rate_limit_messages=50)
    member.wait_until(lambda: len(member.owned()) == 4, "every queue")
    ullage, unknown = CommandLine(built.command, processes, cluster.name_servers), unique("group")
    exporter = ullage.start(
        *["exporter", "-g", f"{group},{unknown}", "--listen", "127.0.0.1:0", "--json"],
        *["--interval", 0.5, "--drain-within", 10, "-X", "request_timeout_ms=30s"],
    )
    url = exporter.wait_until(exporter.json_lines, "its address")[0]["url"]

    def has_forecast():
        text = scrape(url)
        return text if "drain_seconds{" in text and "capacity_messages_per_second{" in text else ""

    metrics = Metrics(wait_until(has_forecast, "a forecast"))
    assert metrics.without_series("ullage_group_") == {"in_flight_messages"}  # Only for POP.
    assert [metrics.values("ullage_group_up", group=it) for it in (group, unknown)] == [[1], [0]]
    (lag,) = metrics.values("ullage_group_lag_messages")
    assert 10_000 < lag == sum(metrics.values("ullage_group_queue_lag_messages")) <= 20_000
    assert metrics.values("ullage_group_members_needed") == [4]


def test_the_joined_page_of_several_clients_is_valid(built, cluster, topic, group):
    cluster.admin.create_topic(topic, 1)
    program = """
import sys, ullage
servers, topic, group = sys.argv[1:]
options = {"name_servers": servers, "client_ip": "127.0.0.1", "send_timeout_ms": "60s"}
with ullage.Producer(**options) as one, ullage.Producer(**options) as two:
    for producer in one, two:
        producer.send(topic, "order")
    with ullage.Consumer(group=group, **options) as a, ullage.Consumer(group=group, **options) as b:
        print(ullage.metrics(a, one, b, two), end="")
"""
    environment = (
        f"ULLAGE_LIBRARY={built.shared_library}",
        f"PYTHONPATH={built.root}/bindings/python",
    )
    arguments = cluster.name_servers, topic, group
    command = "env", *environment, sys.executable, "-c", program, *arguments
    metrics = Metrics(subprocess.check_output(command, text=True, timeout=120))
    assert metrics.values("ullage_producer_stored_messages_total") == [1, 1]
    assert metrics.values("ullage_consumer_rebalances_total", group=group, client="#2") == [0]
