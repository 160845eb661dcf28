"""Consumers with ACL and TLS enforced, as a user who may only publish and subscribe."""

from functools import partial

import pytest

from harness.groups import PATIENT, UNEVEN_HANDLERS, Group, out_of_order, repeats
from harness.member import start_member
from harness.sender import start_sender


@pytest.fixture
def cluster(secured_cluster):
    return secured_cluster


@pytest.fixture
def queues(cluster, topic, group):
    queues = cluster.admin.create_topic(topic, 4)
    cluster.grant(topic, group)
    return queues


@pytest.fixture
def access(cluster):
    tls = cluster.state.tls
    return {
        **vars(cluster.state.users["plain"]),
        "tls": True,
        "tls_ca_file": tls.ca,
        "tls_certificate_file": tls.client_certificate,
        "tls_key_file": tls.client_key,
    }


@pytest.fixture
def member(processes, cluster, topic, group, queues, access):
    return partial(start_member, processes, cluster, topic, group, **access, **PATIENT)


def complaints(members):
    """The broker makes the retry topic at the first heartbeat, so it can be missed for a moment."""
    errors = [error for ours in members for error in ours.events("error")]
    return [error for error in errors if error["code"] != "TopicNotFound"]


@pytest.mark.parametrize("ordering", ["none", "queue"])
def test_hand_over_is_fenced(
    processes, cluster, topic, queues, access, member, wait_until, ordering
):
    options = {"rate": 100, "send_retries": 0, "send_timeout_ms": "30s"}
    load = start_sender(processes, cluster, topic, "async", **access, **options)
    members = Group(queues, partial(member, ordering=ordering, **UNEVEN_HANDLERS))
    for _ in range(2):
        members.join()
        members.wait_until_flowing()
    members.restart_each(members.wait_until_flowing)
    load.close_input()
    sends = load.finish()
    wait_until(lambda: not members.missing(sends), "every message")
    members.close_all()

    assert complaints(members.everyone) == []
    assert (repeats(members.messages()), len(members.messages())) == (0, len(sends))
    if ordering == "queue":
        assert out_of_order(members.messages(), ordering) == []


@pytest.mark.parametrize("ordering", ["none", "queue"])
def test_retries_and_dead_letters_work(cluster, topic, group, queues, member, wait_until, ordering):
    admin = cluster.admin
    admin.send(topic, queues[0], b"body", {"KEYS": "before the start"})
    ours = member(ordering=ordering, max_retries=2, retry_pause_ms=10, **{"from": "last"})
    ours.wait_until(lambda: ours.owned() == queues, "every queue")
    fates = {"good": {}, "flaky": {"failures": "1"}, "bad": {"failures": "99"}}
    fates["rejected"] = {"reject": "yes"}
    for queue, (key, fate) in zip(queues, fates.items(), strict=True):
        admin.send(topic, queue, b"body", {"KEYS": key, **fate})

    def dead():
        return sorted(record.properties["KEYS"] for record in admin.records(f"%DLQ%{group}"))

    def attempts(key):
        return [m["reconsume_times"] for m in ours.events("message") if m["keys"] == key]

    ours.wait_until(lambda: len(dead()) >= 2 and len(attempts("flaky")) >= 2, "every outcome")
    ours.close_input()
    assert ours.wait() == 0
    assert dead() == ["bad", "rejected"]
    assert [attempts(key) for key in fates] == [[0], [0, 1], [0, 1, 2], [0]]
    assert attempts("before the start") == []
    came_from = {m["topic"] for m in ours.events("message") if m["reconsume_times"]}
    assert came_from == {f"%RETRY%{group}" if ordering == "none" else topic}
    assert admin.group_offsets(group, topic) == admin.max_offsets(topic)
    assert [complaint["code"] for complaint in complaints([ours])] == ["DeadLettered"] * 2


@pytest.mark.parametrize("ordering", ["none", "queue"])
def test_one_forbidden_topic_does_not_stop_the_permitted_one(
    processes, cluster, topic, group, queues, access, unique, ordering
):
    forbidden = unique("forbidden")
    cluster.admin.create_topic(forbidden, 1)
    cluster.admin.send(topic, queues[0], b"body")
    options = {"ordering": ordering, **access, **PATIENT}
    ours = start_member(processes, cluster, f"{forbidden},{topic}", group, **options)
    ours.wait_until(lambda: ours.events("message"), "the permitted topic's message")
    assert any(forbidden in text for text in ours.errors("PermissionDenied"))


def test_widening_a_filter_skips_nothing_though_members_may_not_ask_each_other(
    processes, cluster, topic, group, queues, access, wait_until
):
    def start(tags):
        return start_member(processes, cluster, f"{topic}:{tags}", group, **access, **PATIENT)

    def keys(*members):
        return sorted(message["keys"] for ours in members for message in ours.events("message"))

    old = start("a")
    old.wait_until(lambda: old.owned() == queues, "every queue")
    new = start("a || b")
    # The old member knows of the new one once it has given it a queue.
    new.wait_until(new.owned, "a queue")
    sent = {f"{tag}{n}": (queue, tag) for n, queue in enumerate(queues) for tag in "ba"}
    for key, (queue, tag) in sent.items():
        cluster.admin.send(topic, queue, b"body", {"KEYS": key, "TAGS": tag})
    ends = cluster.admin.max_offsets(topic)
    wait_until(lambda: cluster.admin.group_offsets(group, topic) == ends, "the last commits")
    wait_until(lambda: len(keys(old, new)) >= len(sent), "every message")
    assert keys(old, new) == sorted(sent)
    for ours in (old, new):
        wait_until(partial(ours.errors, "GroupMisconfigured"), "its report of the difference")


def test_a_wrong_key_and_a_foreign_group_are_named(processes, cluster, topic, access, member):
    wrong = member(secret_key="hushhush")
    [text, *_] = wrong.wait_until(lambda: wrong.errors("PermissionDenied"), "a refusal")
    assert "the secret key is wrong" in text
    assert "hushhush" not in wrong.stdout

    foreign = start_member(processes, cluster, topic, "not-granted", **access, **PATIENT)
    [text, *_] = foreign.wait_until(lambda: foreign.errors("PermissionDenied"), "a refusal")
    assert "not-granted" in text
