"""Gives a real cluster to the Rust test that compares the mock with one."""

import os
import subprocess

import pytest

from harness.site import SETTINGS


def compare(cluster, built):
    run = subprocess.run(
        ["cargo", "test", "--lib", "mock::logic::fidelity", "--", "--ignored"],
        cwd=built.root,
        env={**os.environ, "ULLAGE_TEST_CLUSTER": str(cluster.directory)},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert "ok. 1 passed" in run.stdout, run.stdout + run.stderr


def test_the_mock_answers_as_a_real_broker_does(cluster, built):
    compare(cluster, built)


@pytest.mark.release
@pytest.mark.needs_5
@pytest.mark.parametrize("second_engine", ["false", "true"])
def test_the_mock_pops_as_a_real_broker_does(start_cluster, built, second_engine):
    settings = {"timerWheelEnable": "true"}
    settings |= dict.fromkeys(
        ["popConsumerKVServiceInit", "popConsumerKVServiceEnable"], second_engine
    )
    compare(start_cluster("one", settings=SETTINGS | settings), built)
