"""A short fault run, with members in C, Python and Java. docs/faults.md describes it."""

import json
import os
import shutil

import pytest

from soak import checker, logs, report
from soak.clients import Setup
from soak.run import play
from soak.schedule import short_schedule

SETUP = Setup(official=False, spare_ordered=True, changing=("Python", "C"), route_refresh_s=2)


@pytest.fixture(scope="module")
def directory(replicated_cluster, built, tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    seed = int(os.environ.get("ULLAGE_SEED", "1"))
    replicated_cluster.wait_ready()
    play(replicated_cluster, built.directory, directory, short_schedule, seed, SETUP)
    shutil.rmtree(directory / "programs")
    return directory


def test_nothing_is_lost_disordered_stalled_or_repeated_without_cause(directory):
    logged = logs.read(directory)
    judgement = checker.judge(logged)
    assert not judgement.findings, report.render(logged, judgement)
    assert len(logged.faults) == len(list(short_schedule(logged.seed)))
    assert len(logged.groups) == 2
    for group in logged.groups:
        assert len({call.member for call in group.calls}) >= 3
        assert not all(call.is_ack for call in group.calls)


def test_a_message_taken_out_of_the_handlers_logs_is_found_lost(directory, tmp_path):
    planted = shutil.copytree(directory, tmp_path / "planted")
    stored = list(logs.read(directory).stored())
    victim = stored[len(stored) // 2]
    for log in planted.glob("ullage-none/*.out"):
        lines = log.read_text().splitlines(keepends=True)
        log.write_text("".join(line for line in lines if json.dumps(victim.keys) not in line))
    findings = checker.judge(logs.read(planted)).findings
    assert [text for text in findings if text.startswith("lost")] == [
        f"lost: ullage `none`: {victim}"
    ]
