"""Our versions of Java's allocation strategies against the Java classes themselves."""

import os
import subprocess

from harness.launch import LIGHT_JVM
from harness.peers import peer_class_path
from harness.processes import run_tool

SEED = 1
CASES = 2100
COMPARISON = "allocate::tests::oracle::javas_strategies_give_javas_results"


def test_javas_strategies_give_javas_results(rocketmq, built, tmp_path):
    cases = tmp_path / "cases.jsonl"
    java = ["java", *LIGHT_JVM, "-Dfile.encoding=UTF-8", f"-Duser.home={tmp_path}"]
    run_tool(
        *java, "-cp", peer_class_path(rocketmq), "AllocationOracle", f"{SEED}", f"{CASES}", cases
    )

    result = subprocess.run(
        ["cargo", "test", "--lib", "--", "--ignored", "--exact", COMPARISON],
        cwd=built.root,
        env={**os.environ, "ULLAGE_ALLOCATION_CASES": str(cases)},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert " 1 passed" in result.stdout, f"seed {SEED}\n{result.stdout}{result.stderr}"
