"""A POP group's offset past its bookmark, which a broker's loss of messages may have made void."""

import pytest

from harness import pop
from harness.admin import Request
from harness.trial import Trial, acknowledged
from harness.waiting import wait_until

pytestmark = [pytest.mark.release, pytest.mark.needs_5]


def restart(cluster):
    cluster.stop("broker-a")
    cluster.restart("broker-a")


def elect_away_and_back(cluster):
    """The master is a slave for a while, and never restarts."""
    cluster.elect("broker-a-slave")

    def version(node):
        return cluster.admin.call(node, Request.ALL_OFFSETS).json()["dataVersion"]["timestamp"]

    wait_until(
        lambda: version("broker-a-slave") == version("broker-a"), "it to take over the marks"
    )
    cluster.elect("broker-a-slave")


@pytest.mark.parametrize(
    ("layout", "acl", "end_term"),
    [("one", True, restart), ("controller", False, elect_away_and_back)],
)
def test_it_is_believed_only_until_the_brokers_term_ends(
    start_cluster, processes, built, unique, layout, acl, end_term
):
    cluster = start_cluster(layout, masters=1, acl=acl, **pop.cluster_options(kv_brokers=()))
    options = {"from": "first", **(vars(cluster.state.users["plain"]) if acl else {})}

    def leave_offset_past_bookmark():
        """As a member does that crashes just after a POP. Returns the messages in between."""
        trial = Trial(cluster, processes, built.command, unique("topic"), unique("group"))
        [queue] = trial.create_topic(1)
        if acl:
            pop.grant(cluster, trial.topic, trial.group)
        member = trial.start(model="pop", **options)
        trial.expect(trial.send(5))
        trial.close(member)
        between = trial.send(5)
        trial.admin.set_group_offset(trial.group, trial.topic, queue, 10)
        return trial, between

    models = ["pop", "clustering"]
    for model in models:
        trial, between = leave_offset_past_bookmark()
        member = trial.start(model=model, **options)
        trial.expect(trial.send(1))
        trial.close(member)
        assert not acknowledged(trial.calls()) & set(between)

    groups = [leave_offset_past_bookmark() for _ in models]
    end_term(cluster)
    for model, (trial, between) in zip(models, groups, strict=True):
        trial.start(model=model, **options)
        trial.expect(between)
        # After a change of master, all since the group began repeats.
        assert end_term is not restart or len(trial.calls()) == 10
