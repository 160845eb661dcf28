"""POP under ACL 2.0, with no more than the manual asks for."""

import signal

import pytest

from harness import pop
from harness.cluster import Cluster
from harness.groups import repeats
from harness.trial import Trial, acknowledged

pytestmark = [pytest.mark.release, pytest.mark.needs_5]


@pytest.fixture(scope="module")
def guarded(rocketmq, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pop-access")
    with Cluster.start(directory, rocketmq, acl=True, **pop.cluster_options()) as cluster:
        yield cluster


@pytest.fixture(params=pop.ENGINES)
def trial(request, guarded, processes, built, unique):
    trial = Trial(guarded, processes, built.command, unique("topic"), unique("group"))
    trial.create_topic(2, [pop.ENGINES[request.param]])
    return trial


def start(trial, **options):
    return trial.start(model="pop", **vars(trial.cluster.state.users["plain"]), **options)


def test_members_wait_for_their_reader_group_and_then_start_together(trial):
    reader_group = f"{trial.group}_reader"
    trial.cluster.grant(trial.topic, trial.group, f"{trial.group}_ullage_placing")
    old = trial.send(50)
    members = [start(trial, reader_group=reader_group) for _ in range(3)]
    for member in members:
        trial.wait_until(lambda it=member: it.errors("PermissionDenied"), "the refusal")
        assert f"on the group {reader_group}" in member.errors("PermissionDenied")[0]
    meanwhile = trial.send(50)
    assert trial.calls() == []

    trial.cluster.grant(trial.topic, reader_group)
    trial.expect(meanwhile)
    trial.wait_until(lambda: all(it.events("owned") for it in members), "each member's start")
    trial.expect(trial.send(50))
    assert not acknowledged(trial.calls()) & set(old)
    assert repeats(trial.calls()) == 0


def test_what_a_crashed_member_held_comes_back_and_is_kept_hidden_again(trial):
    pop.grant(trial.cluster, trial.topic, trial.group)
    options = {"from": "first", "invisible_time_ms": "5s"}
    crashing = start(trial, holding=True, **options)
    keys = trial.send(4, hold="yes")
    trial.wait_until(lambda: crashing.stats()["in_flight_messages"] == 4, "the handlers to hang")
    crashing.process.send_signal(signal.SIGKILL)

    heir = start(trial, work_ms=12_000, **options)
    trial.expect(keys)
    trial.close(heir)
    assert repeats(trial.calls()) == 0
    assert heir.errors("PermissionDenied") == []
