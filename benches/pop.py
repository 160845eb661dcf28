#!/usr/bin/env python3
"""Measures POP beside pulls, and beside the Java client's POP, on both of RocketMQ 5's engines.

docs/performance.md gives the methods. Together the parts take under four minutes.
"""

from pathlib import Path

from framework import builds
from framework.script import Script
from parts import popping

from harness import pop
from harness.launch import FULL_JVM

# The drain comes last, since the default engine goes on working off its acknowledgements.
PARTS = {"pop-members": popping.members, "pop-drain": popping.drain}


def build(library: Path | None) -> None:
    if not library:
        builds.build_drivers("release")
    builds.Programs(library).prepare(None, ["official_class_path"])


if __name__ == "__main__":
    script = Script(__doc__, PARTS, [builds.JAVA_VERSION], page="performance.md")
    script.add_argument("--runs", type=int, default=3, help="of each drain; by default 3")
    options = script.parse_args()
    if options.runs < 1:
        script.error("--runs is at least 1")
    script.run(
        lambda: build(options.library),
        broker_jvm=FULL_JVM,
        **pop.cluster_options(mappedFileSizeCommitLog=str(1 << 30)),
    )
