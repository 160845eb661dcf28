"""Runs the Rust scenarios of tests/scenarios on a real cluster."""

import os
import re
import subprocess

import pytest

from harness.cache import OLD_VERSIONS
from harness.cluster import Cluster
from harness.groups import now_us
from harness.trial import Trial

# They mostly wait, so more run at once than there are cores.
ON_REAL_BROKERS = ["--skip=mock_only::", "--skip=pop::", "--test-threads=8"]


def run_scenarios(cluster, built, *arguments, **variables):
    """Returns how many passed."""
    run = subprocess.run(
        ["cargo", "test", "--test", "scenarios", "--", "--quiet", *arguments],
        cwd=built.root,
        env={**os.environ, "ULLAGE_TEST_CLUSTER": str(cluster.directory), **variables},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return int(re.search(r"ok\. (\d+) passed", run.stdout)[1])


def test_the_scenarios_hold_on_real_brokers(cluster, built):
    assert run_scenarios(cluster, built, *ON_REAL_BROKERS) > 0


@pytest.mark.release
@pytest.mark.needs_5
def test_the_scenarios_hold_behind_a_proxy(start_cluster, built):
    cluster = start_cluster(proxy=True)
    assert run_scenarios(cluster, built, *ON_REAL_BROKERS) > 0


@pytest.mark.release
@pytest.mark.parametrize("version", OLD_VERSIONS)
def test_old_brokers_pass_the_scenarios_and_serve_the_commands(version, built, processes, tmp_path):
    with Cluster.start(tmp_path / "cluster", version) as cluster:
        assert run_scenarios(cluster, built, *ON_REAL_BROKERS) > 0

        trial = Trial(cluster, processes, built.command, "orders", "billing")
        trial.create_topic(2)
        member = trial.begin()
        keys = trial.send(20)
        trial.expect(keys)
        trial.wait_until(trial.is_committed_to_the_end, "the commits")
        assert trial.command.json("doctor", "-g", "billing", "--watch", "1")["findings"] == []
        since = now_us()
        trial.command.run("reset", "-g", "billing", "-t", "orders", "--to", "first")
        trial.expect(keys, member, since)


def test_a_broadcast_member_goes_on_from_javas_file(cluster, built, java, processes, topic, group):
    cluster.admin.create_topic(topic, 2)
    java.producer(topic, 40, batch_size=1).finish()
    consumer = java.consumer(topic, group, broadcast=True, shutdown_wait_ms=5000)
    consumer.wait_until(lambda: len(consumer.events("message")) == 40, "every message")
    consumer.stop()
    (offsets,) = processes.directory.glob(f".rocketmq_offsets/*/{group}/offsets.json")
    variables = {"ULLAGE_TEST_JAVA_OFFSETS": str(offsets), "ULLAGE_TEST_TOPIC": topic}
    assert run_scenarios(cluster, built, "--ignored", "real_java_member", **variables) == 1
