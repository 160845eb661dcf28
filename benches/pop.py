#!/usr/bin/env python3
"""Measures POP beside pulls, and beside the Java client's POP, on both of RocketMQ 5's engines.

docs/performance.md gives the methods. Together the parts take under four minutes.
"""

from framework import builds
from framework.script import Script
from parts import popping

from harness import pop
from harness.launch import FULL_JVM

# The drain comes last, since the default engine goes on working off its acknowledgements.
PARTS = {"pop-members": popping.members, "pop-drain": popping.drain}


def build() -> None:
    builds.build_drivers("release")
    builds.Programs(None).prepare(None, ["official_class_path"])


if __name__ == "__main__":
    script = Script(__doc__, PARTS, [builds.JAVA_VERSION], page="performance.md")
    script.add_argument("--runs", type=int, default=3, help="of each drain; by default 3")
    if script.parse_args().runs < 1:
        script.error("--runs is at least 1")
    script.run(
        build,
        broker_jvm=FULL_JVM,
        **pop.cluster_options(mappedFileSizeCommitLog=str(1 << 30)),
    )
