#!/usr/bin/env python3
"""Measures ullage from C, Java and Python beside the Java, Go and PyPI clients, on one broker.

docs/performance.md gives the methods. All parts take about 13 minutes, and store 6 GiB.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from parts import bench
from speed import builds, draining, lab, resting, sending

PAGE = bench.ROOT / "docs" / "performance.md"
ISOLATED = "ULLAGE_TESTS_ISOLATED"

# The first part warms the JVMs. The last two leave the machine work: writing out, and held pulls.
PARTS = {
    "ceiling": draining.ceiling,
    "drain": draining.drain,
    "distant": draining.distant,
    "scale": draining.scale,
    "start": resting.start,
    "latency": sending.latency,
    "send": sending.send,
    "idle": resting.idle,
}


def isolate() -> None:
    """Goes on in a network with only loopback: two of the peers cannot be given an address."""
    for namespace in ["unshare", "--net"], ["unshare", "--net", "--map-root-user"]:
        script = [
            *namespace,
            "sh",
            "-c",
            'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"',
            "sh",
        ]
        if not subprocess.run([*script, "true"], capture_output=True, check=False).returncode:
            command = [*script, sys.executable, *sys.argv]
            os.execvpe("unshare", command, {**os.environ, ISOLATED: "1", "GOPROXY": "off"})
    print("No network namespace is allowed here; going on without one.", file=sys.stderr)


def main() -> None:
    parser = bench.command_line(__doc__, PARTS, [builds.JAVA_VERSION], PAGE)
    parser.add_argument("--runs", type=int, default=5, help="of each measurement; by default 5")
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide every workload by N, for a trial"
    )
    parser.add_argument("--prepare", action="store_true", help="only fetch and build")
    parser.add_argument("--library", type=Path, help="take libullage.so and .a from this directory")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.shrink) < 1:
        parser.error("--runs and --shrink are at least 1")
    if arguments.write and arguments.shrink > 1:
        parser.error("the figures of a trial are not for the page")
    programs = builds.Programs(arguments.library or builds.RELEASE)
    if ISOLATED not in os.environ:
        if not arguments.library:
            bench.build_release("--lib")
        programs.prepare(arguments.rocketmq)
        if not arguments.prepare and not arguments.cluster_dir:
            isolate()
    if not arguments.prepare:
        equip = partial(lab.Lab, programs=programs, runs=arguments.runs, shrink=arguments.shrink)
        bench.run(arguments, PARTS, equip, **lab.CLUSTER)


if __name__ == "__main__":
    main()
