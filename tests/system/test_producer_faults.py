"""The producer while masters fail. These tests share one cluster, which each leaves in order."""

import time
from functools import partial

import pytest

from harness.admin import TOPIC_NOT_FOUND, Queue
from harness.certificates import make_certificates
from harness.faults import FAULTS, configure, harm, heal
from harness.sender import start_sender

MASTERS = ("broker-a", "broker-b")
OUTAGE_TOPIC = "outage"


@pytest.fixture(scope="module")
def cluster(replicated_cluster):
    replicated_cluster.admin.create_topic(OUTAGE_TOPIC, 4)
    replicated_cluster.admin.tell_slaves(OUTAGE_TOPIC)
    return replicated_cluster


@pytest.fixture
def sender(processes, cluster, topic):
    cluster.admin.create_topic(topic, 4)
    return partial(start_sender, processes, cluster, topic)


def now_us():
    return time.time_ns() // 1000


def latest(sender, count, since_us):
    """The last `count` sends, once that many have begun after the given time."""
    sends = [send for send in sender.events("send") if send["start_us"] > since_us]
    return sends[-count:] if len(sends) >= count else []


def wait_for_even_shares(sender):
    """Returns when the first of 40 sends in a row began that were shared about evenly."""
    since = now_us()

    def even():
        sends = latest(sender, 40, since)
        return 16 <= sum(send.get("broker") == "broker-a" for send in sends) <= 24 and sends

    return sender.wait_until(even, "even shares", 60)[0]["start_us"]


def test_a_stock_servers_own_certificate_passes_only_without_verification(sender, tmp_path):
    ca = make_certificates(tmp_path).ca
    [refused] = sender(count=1, tls=True, tls_ca_file=ca, send_timeout_ms="30s").finish()
    assert refused["code"] == "Tls"
    assert "untrusted certificate" in refused["error"]
    sends = sender(count=8, tls=True, tls_verify=False, send_timeout_ms="30s").finish()
    assert [send["result"] for send in sends] == ["Ok"] * 8


def test_sending_faster_than_brokers_accept_stays_within_the_buffer(cluster, sender):
    bound = 4 << 20
    for master in MASTERS:
        configure(cluster, master, "waitTimeMillsInSendQueue=200")
    try:
        options = {"send_buffer_bytes": bound, "send_timeout_ms": "30s", "send_retries": 10}
        # With shared requests, brokers can keep up.
        ours = sender("async", count=20_000, size=2048, quiet=1, send_batch_max_bytes=1, **options)
        assert ours.finish() == []
    finally:
        for master in MASTERS:
            configure(cluster, master, "waitTimeMillsInSendQueue=5000")
    [started], [stopped] = ours.events("started"), ours.events("stopped")
    assert stopped["stored"] == 20_000
    assert bound * 0.8 < stopped["most_buffered"] <= bound
    # The rest is code that gets paged in, stacks and the read buffer. 40 MiB were sent.
    assert stopped["peak_kib"] - started["peak_kib"] < bound / 1024 + 3072


@pytest.mark.parametrize("fault", FAULTS)
def test_no_send_fails_while_a_master_is_out_and_it_gets_its_share_back(
    cluster, processes, wait_until, fault
):
    topic, copy = OUTAGE_TOPIC, Queue("broker-a-slave", 0)
    wait_until(lambda: cluster.admin.try_pull(topic, copy, 0).code != TOPIC_NOT_FOUND, "the slave")
    sender = partial(start_sender, processes, cluster, topic, send_timeout_ms="15s")
    senders = [sender("sync", rate=100, threads=4), sender("async", rate=100)]
    for ours in senders:
        wait_for_even_shares(ours)
    harm(cluster, "broker-a", fault)
    try:
        harmed = now_us()
        for ours in senders:

            def avoided(ours=ours):
                sends = latest(ours, 200, harmed)
                # One send in a while finds out whether a busy broker is still busy.
                return sends and sum(send.get("attempts") != 1 for send in sends) <= 2

            ours.wait_until(avoided, "sends to avoid broker-a", 30)
            assert {send.get("broker") for send in latest(ours, 200, harmed)} == {"broker-b"}
        if fault == "killed":
            assert_the_slave_has_what_its_master_confirmed(cluster, topic, senders)
    finally:
        heal(cluster, "broker-a", fault)
    healed = now_us()
    for ours in senders:
        assert wait_for_even_shares(ours) - healed < 25e6
    for ours in senders:
        ours.close_input()
        assert [send for send in ours.finish() if send["result"] == "FAILED"] == []
        notices = ours.events("notice")
        assert any(notice["code"] for notice in notices)
        assert any(notice["health"]["ready"] and notice["health"]["problems"] for notice in notices)


def assert_the_slave_has_what_its_master_confirmed(cluster, topic, senders):
    sends = [send for ours in senders for send in ours.events("send")]
    confirmed = {s["id"] for s in sends if s["result"] == "Ok" and s["broker"] == "broker-a"}
    queues = [Queue("broker-a-slave", id) for id in range(4)]
    copies = {r.properties["UNIQ_KEY"] for q in queues for r in cluster.admin.pull(topic, q)}
    assert confirmed
    assert confirmed <= copies


def test_a_send_without_its_replica_says_so_or_goes_elsewhere(cluster, sender):
    cluster.wait_ready()
    options = {
        "count": 1,
        "zone": "here",
        "broker_zones": "broker-b=here",
        "send_timeout_ms": "1min",
    }
    cluster.freeze("broker-b-slave")
    try:
        content, insistent = sender(**options), sender(send_retry_on_status=True, **options)
        [kept], [repeated] = content.finish(), insistent.finish()
    finally:
        cluster.thaw("broker-b-slave")
    assert (kept["result"], kept["broker"]) == ("FlushSlaveTimeout", "broker-b")
    assert (repeated["result"], repeated["broker"], repeated["attempts"]) == ("Ok", "broker-a", 2)
