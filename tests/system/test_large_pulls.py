"""A broker that gives more than 32 messages to a pull."""

import pytest

from harness.trial import Trial

MESSAGES = 6400


@pytest.mark.release
@pytest.mark.parametrize("tags", ["", ":paid"])
def test_a_member_finds_that_out_by_itself(start_cluster, processes, built, topic, group, tags):
    cluster = start_cluster("one", settings={"maxTransferCountOnMessageInMemory": "200"})
    trial = Trial(cluster, processes, built.command, topic, group)
    trial.create_topic(1)
    keys = trial.send(MESSAGES, TAGS="paid")
    member = trial.start(topic + tags, **{"from": "first"})
    trial.expect(keys)
    assert len(trial.calls()) == MESSAGES
    [stats] = [it for it in member.stats()["topics"] if it["topic"] == topic]
    assert stats["pull_latency"]["count"] < MESSAGES / 64
